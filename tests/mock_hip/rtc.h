// hipRTC, by way of g++ and shim.h. A kernel that is given the macro EMULATED_COMPILER_CRASH or
// EMULATED_COMPILER_HANG gets what it asks for.
#pragma once
#include <hip/hiprtc.h>
#include <sys/stat.h>

#include "state.h"

struct _hiprtcProgram {
    string source, log, code;
    std::map<string, string> headers, lowered_names;
};

namespace {

const char* const kKnownIsas[] = {"amdgcn-amd-amdhsa--gfx90a", "amdgcn-amd-amdhsa--gfx942",
                                  "amdgcn-amd-amdhsa--gfx1100", "amdgcn-amd-amdhsa--gfx908",
                                  "amdgcn-amd-amdhsa--gfx1201"};

string read_all(FILE* file) {
    string text;
    char chunk[4096];
    while (size_t length = fread(chunk, 1, sizeof chunk, file)) text.append(chunk, length);
    return text;
}

string quoted(const string& word) {
    string text = " '";
    for (char c : word) text += c == '\'' ? "'\\''" : string(1, c);
    return text + "'";
}

bool is_word(char c) { return isalnum(c) || c == '_'; }

// The source as g++ gets it: the runtime's header left out, dynamic shared arrays tied to the one buffer, and
// an entry for each name that was asked for.
string host_source(const _hiprtcProgram& program) {
    string source = program.source, ending = "\n";
    // g++ has a C library of its own, and shim.h stands in for the runtime's header.
    if (program.headers.count("hip/hip_runtime.h"))
        for (const string line : {"#include <hip/hip_runtime.h>", "#include \"hip/hip_runtime.h\""})
            if (const size_t at = source.find(line); at != string::npos) source.erase(at, line.size());
    // Hopper's instructions need the kernel's types, so they go where it leaves out the real ones.
    if (const size_t at = source.find("#ifndef FINDDB_EMULATED"); at != string::npos)
        source.insert(at, "#include \"" BUILD_DIR "/hopper.h\"\n");
    const string dynamic = "extern __shared__";
    for (size_t at; (at = source.find(dynamic)) != string::npos;) {
        source.replace(at, dynamic.size(), "extern");
        const size_t end = source.find('[', at);
        size_t start = end;
        while (is_word(source[start - 1])) --start;
        ending += "asm(\".set " + source.substr(start, end - start) + ", emulated_dynamic_shared\");\n";
    }
    for (const auto& [name, lowered] : program.lowered_names)
        ending += "extern \"C\" { __attribute__((visibility(\"default\"))) emulated::Entry " + lowered +
                  " = emulated::entry<&" + name + ">(&" + name + "); }\n";
    return source + ending;
}

// Libraries are kept in the build directory, so that later test runs need no g++.
bool build(_hiprtcProgram& program, const string& options) {
    const string source = host_source(program);
    const string kept = BUILD_DIR "/kernel-" + to_string(std::hash<string>()(options + source));
    if (access(kept.c_str(), R_OK) || options.find(" '-I") != string::npos) {
        const string input = write_scratch(source.data(), source.size());
        const string output = kept + input.substr(input.rfind('-'));
        // Misaligned accesses trap, as they do on a GPU.
        const string command =
            "g++ -std=c++17 -O1 -march=native -w -s -pipe -shared -fPIC -fvisibility=hidden -fno-gnu-unique"
            " -fno-exceptions -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error"
            " -Wl,-z,defs -include" + quoted(BUILD_DIR "/shim.h") + options + " -x c++" + quoted(input) +
            " -o" + quoted(output) + " 2>&1";
        FILE* compiler = popen(command.c_str(), "re");
        program.log = read_all(compiler);
        const bool failed = pclose(compiler);
        unlink(input.c_str());
        if (failed || rename(output.c_str(), kept.c_str())) return false;
    }
    FILE* file = fopen(kept.c_str(), "rbe");
    const string library = read_all(file);
    fclose(file);
    ImageHeader header = {{}, library.size()};
    memcpy(header.magic, kMagic, sizeof kMagic);
    program.code = string(reinterpret_cast<char*>(&header), sizeof header) + library;
    return true;
}

bool is_known(const string& architecture) {
    const string isa = "amdgcn-amd-amdhsa--" + architecture.substr(0, architecture.find(':'));
    for (const char* known : kKnownIsas)
        if (isa == known) return true;
    return architecture.rfind("sm_", 0) == 0;
}

}  // namespace

#define RTC_CALL(...) \
    if (const int injected = note_call(__func__ __VA_OPT__(,) __VA_ARGS__)) return hiprtcResult(injected)
#define RTC_REQUIRE(condition) \
    if (!(condition)) return complain(__func__, "expected " #condition), HIPRTC_ERROR_INVALID_INPUT

extern "C" int amd_comgr_get_isa_count(size_t* count) {
    *count = std::size(kKnownIsas);
    return 0;
}

extern "C" int amd_comgr_get_isa_name(size_t index, const char** name) {
    *name = kKnownIsas[index];
    return 0;
}

const char* hiprtcGetErrorString(hiprtcResult status) {
    return status == HIPRTC_ERROR_COMPILATION ? "HIPRTC_ERROR_COMPILATION" : "HIPRTC_ERROR_INTERNAL_ERROR";
}

hiprtcResult hiprtcVersion(int* major, int* minor) {
    RTC_CALL();
    *major = number_setting("compiler_version", 9);
    *minor = 0;
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char* name,
                                 int header_count, const char** headers, const char** header_names) {
    RTC_CALL();
    RTC_REQUIRE(source && name);
    *program = track("program", new _hiprtcProgram{source});
    for (int at = 0; at < header_count; ++at) (*program)->headers[header_names[at]] = headers[at];
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) {
    RTC_REQUIRE(is_live("program", *program));
    untrack(*program);
    delete *program;
    RTC_CALL();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcAddNameExpression(hiprtcProgram program, const char* name) {
    RTC_CALL();
    RTC_REQUIRE(is_live("program", program) && program->code.empty());
    string& lowered = program->lowered_names[name] = "lowered_";
    for (const char* c = name; *c; ++c) lowered += is_word(*c) ? *c : '_';
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char** options) {
    RTC_REQUIRE(is_live("program", program));
    string logged, passed, architecture;
    for (const auto& [name, lowered] : program->lowered_names) logged += name;
    for (int at = 0; at < count; ++at) {
        const string option = options[at];
        logged += " " + option;
        if (option.rfind("-D", 0) == 0 || option.rfind("-I", 0) == 0) passed += quoted(option);
        if (option.rfind("--gpu-architecture=", 0) == 0) architecture = option.substr(19);
    }
    RTC_CALL(logged);
    // The real one crashes on an architecture that it does not know.
    RTC_REQUIRE(is_known(architecture));
    if (passed.find("EMULATED_COMPILER_CRASH") != string::npos) abort();
    while (passed.find("EMULATED_COMPILER_HANG") != string::npos) sleep(1);
    return build(*program, passed) ? HIPRTC_SUCCESS : HIPRTC_ERROR_COMPILATION;
}

hiprtcResult hiprtcGetLoweredName(hiprtcProgram program, const char* name, const char** lowered) {
    RTC_CALL();
    RTC_REQUIRE(is_live("program", program) && !program->code.empty() && program->lowered_names.count(name));
    *lowered = program->lowered_names[name].c_str();
    return HIPRTC_SUCCESS;
}

// Like the real one, it counts and writes no final zero.
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* size) {
    RTC_CALL();
    RTC_REQUIRE(is_live("program", program));
    *size = program->log.size();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) {
    RTC_CALL();
    RTC_REQUIRE(is_live("program", program));
    program->log.copy(log, string::npos);
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* size) {
    RTC_CALL();
    RTC_REQUIRE(is_live("program", program) && !program->code.empty());
    *size = program->code.size();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) {
    RTC_CALL();
    RTC_REQUIRE(is_live("program", program) && !program->code.empty());
    program->code.copy(code, string::npos);
    return HIPRTC_SUCCESS;
}
