// The test library's settings and records. All are files beside the library, so that they reach
// worker processes too, and each copy of the library is a device of its own.
#pragma once
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

using std::string;
using std::to_string;

const string& home() {
    static const string* directory = [] {
        Dl_info info;
        dladdr(reinterpret_cast<void*>(&home), &info);
        const string path = info.dli_fname;
        return new string(path.substr(0, path.rfind('/')));
    }();
    return *directory;
}

int open_record(const char* name) {
    return open((home() + "/" + name).c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

struct State {
    std::recursive_mutex mutex;
    int settings_file = open_record("settings"), calls = open_record("calls");
    int ledger = open_record("ledger"), complaints = open_record("complaints");
    off_t settings_read = 0;
    std::map<string, string> settings;
    std::map<const void*, string> live;
    string failing;
    int failing_status = 0, calls_until_failure = 0;
};

State& state = *new State;

void append(int file, const string& line) {
    if (write(file, (line + "\n").data(), line.size() + 1) < 0) abort();
}

void read_new_settings() {
    char text[4096];
    const ssize_t length = pread(state.settings_file, text, sizeof text - 1, state.settings_read);
    if (length <= 0) return;
    state.settings_read += length;
    text[length] = 0;
    char *rest, name[64], value[256];
    for (char* line = strtok_r(text, "\n", &rest); line; line = strtok_r(nullptr, "\n", &rest)) {
        if (sscanf(line, "fail=%63s %d %d", name, &state.failing_status, &state.calls_until_failure) == 3)
            state.failing = name;
        else if (sscanf(line, "%63[^=]=%255[^\n]", name, value) == 2)
            state.settings[name] = value;
    }
}

string setting(const char* name, const string& otherwise) {
    std::lock_guard lock(state.mutex);
    const auto found = state.settings.find(name);
    return found == state.settings.end() ? otherwise : found->second;
}

size_t number_setting(const char* name, size_t otherwise) {
    return strtoull(setting(name, to_string(otherwise)).c_str(), nullptr, 10);
}

// Logs a call, and gives the status to inject into it, if any.
int note_call(const string& function, const string& details = "") {
    std::lock_guard lock(state.mutex);
    read_new_settings();
    const bool fails = (state.failing == function || state.failing == "*") && --state.calls_until_failure == 0;
    append(state.calls, function + (details.empty() ? "" : " " + details) + (fails ? " injected" : ""));
    return fails ? state.failing_status : 0;
}

// Records a misuse of the API.
void complain(const string& function, const string& misuse) {
    append(state.complaints, function + ": " + misuse);
}

template <class T> T* track(const string& kind, T* handle) {
    std::lock_guard lock(state.mutex);
    state.live[handle] = kind;
    append(state.ledger, "+" + kind);
    return handle;
}

bool is_live(const string& kind, const void* handle) {
    std::lock_guard lock(state.mutex);
    const auto found = state.live.find(handle);
    return found != state.live.end() && found->second == kind;
}

void untrack(const void* handle) {
    std::lock_guard lock(state.mutex);
    append(state.ledger, "-" + state.live[handle]);
    state.live.erase(handle);
}

// Creates a file with a new name beside the library.
string write_scratch(const void* bytes, size_t size) {
    string path = home() + "/scratch-XXXXXX";
    const int file = mkostemp(path.data(), O_CLOEXEC);
    if (file < 0 || write(file, bytes, size) != ssize_t(size)) abort();
    close(file);
    return path;
}

// A code object is this header and then a shared library.
struct ImageHeader {
    char magic[8];
    size_t size;
};
constexpr char kMagic[8] = "EMULATE";

}  // namespace
