// The HIP runtime, on host memory. Work runs at once, but counts as pending until it is waited for.
#pragma once
#include <hip/hip_runtime_api.h>
#include <sys/file.h>
#include <time.h>

#include <functional>

#include "emulator.h"

// Launches, each with its own copy of its arguments.
struct ihipGraph {
    std::vector<std::function<hipError_t(hipStream_t)>> launches;
};

static thread_local int current_device;

struct ihipStream_t {
    int number;
    ihipGraph* capturing = nullptr;
    // Until its work is waited for, a stream holds its device's lock, which every process sees: a
    // shared one, or while it is timing the sole one.
    int busy = open_record(("busy-" + to_string(current_device)).c_str());
    bool timing = false;
    double clock_ms = 0;
    unsigned long enqueued = 0, finished = 0;
    std::vector<std::pair<void*, string>> downloads;
};

struct ihipEvent_t {
    bool timed;
    ihipStream_t* stream = nullptr;
    unsigned long position;
    double time_ms;
};

namespace {

constexpr size_t kPage = 4096;

bool initialised, faulted;
size_t allocated, captures;
auto& allocations = *new std::map<char*, size_t>;
auto& default_stream = *new ihipStream_t{0};
thread_local hipStreamCaptureMode capture_mode;
thread_local hipError_t last_error;

size_t total_memory() { return number_setting("memory", size_t(1) << 30); }
int device_count() { return number_setting("devices", 1); }

bool is_expected(int device) {
    string expected = setting("expected_device", "0");
    return expected == "any" || expected == to_string(device);
}
size_t shared_limit() { return number_setting("shared_memory", 64 << 10); }
string architecture() { return setting("arch", "gfx90a:sramecc+:xnack-"); }
int warp_size() { return architecture().rfind("gfx9", 0) == 0 ? 64 : 32; }
ihipStream_t* resolve(hipStream_t stream) { return stream ? stream : &default_stream; }
bool is_stream(hipStream_t stream) { return !stream || is_live("stream", stream); }
string name_of(hipStream_t stream) {
    return is_stream(stream) ? "stream=" + to_string(resolve(stream)->number) : "stream=?";
}

// The sizes of the modules' variables that have been looked up.
std::map<char*, size_t> globals;

bool is_allocated(const void* start, size_t size) {
    auto* first = static_cast<char*>(const_cast<void*>(start));
    if (globals.count(first)) return size <= globals[first];
    auto after = allocations.upper_bound(first);
    return after != allocations.begin() && (--after, first + size <= after->first + after->second);
}

double thread_time_ms() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

void occupy(ihipStream_t* stream, bool timing) {
    stream->timing |= timing;
    if (flock(stream->busy, LOCK_NB | (stream->timing ? LOCK_EX : LOCK_SH)))
        complain(name_of(stream), "timed work overlaps that of another stream");
}

hipError_t finish(ihipStream_t* stream) {
    if (number_setting("stalled", 0)) return last_error = hipErrorNotReady;
    for (auto& [to, bytes] : stream->downloads) memcpy(to, bytes.data(), bytes.size());
    stream->downloads.clear();
    stream->finished = stream->enqueued;
    stream->timing = false;
    flock(stream->busy, LOCK_UN);
    return hipSuccess;
}

}  // namespace

#define REQUIRE(condition) \
    if (!(condition)) return complain(__func__, "expected " #condition), last_error = hipErrorInvalidValue
#define BEGIN(...)                                                      \
    std::lock_guard lock(state.mutex);                                  \
    const auto injected = hipError_t(note_call(__func__ __VA_OPT__(,) __VA_ARGS__))
#define CALL(...)      \
    BEGIN(__VA_ARGS__); \
    if (injected) return last_error = injected
// A call that works on the current device, and fails for good after a fault. Unless it is relaxed,
// it may break any thread's capture.
#define DEVICE_CALL(...)                                                  \
    CALL(__VA_ARGS__);                                                    \
    REQUIRE(initialised);                                                 \
    REQUIRE(is_expected(current_device));                                 \
    REQUIRE(!captures || capture_mode == hipStreamCaptureModeRelaxed);    \
    if (faulted) return last_error = hipErrorIllegalAddress
// Frees even when an error is injected, as nobody could do better than to go on.
#define RELEASE(kind, handle)         \
    BEGIN();                          \
    REQUIRE(is_live(kind, handle));   \
    REQUIRE(!number_setting("stalled", 0)); \
    untrack(handle)

const char* hipGetErrorName(hipError_t status) {
    switch (status) {
#define NAME(status) case status: return #status;
        NAME(hipErrorInvalidValue) NAME(hipErrorOutOfMemory) NAME(hipErrorNoDevice)
        NAME(hipErrorInvalidImage) NAME(hipErrorNotFound) NAME(hipErrorNotReady)
        NAME(hipErrorIllegalAddress) NAME(hipErrorLaunchOutOfResources)
        default: return "hipErrorUnknown";
    }
}

hipError_t hipGetLastError() {
    const hipError_t status = last_error;
    last_error = hipSuccess;
    return status;
}

hipError_t hipInit(unsigned flags) {
    CALL();
    REQUIRE(flags == 0);
    initialised = true;
    return device_count() ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipRuntimeGetVersion(int* version) {
    CALL();
    *version = number_setting("version", 60342134);
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
    CALL();
    REQUIRE(initialised);
    *count = device_count();
    return hipSuccess;
}

hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) {
    CALL();
    REQUIRE(ordinal >= 0 && ordinal < device_count());
    *device = ordinal;
    return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* id, int length, int device) {
    CALL();
    snprintf(id, length, "%08zx:%02x:00.0", std::hash<string>()(home()) >> 32, device);
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
    CALL();
    REQUIRE(device >= 0 && device < device_count());
    *properties = {};
    strcpy(properties->name, "Emulated GPU");
    strcpy(properties->gcnArchName, architecture().c_str());
    properties->totalGlobalMem = total_memory();
    properties->sharedMemPerBlock = shared_limit();
    properties->warpSize = warp_size();
    properties->maxThreadsPerBlock = kMaxThreads;
    properties->multiProcessorCount = number_setting("units", 2);
    return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
    CALL();
    *device = current_device;
    return hipSuccess;
}

hipError_t hipSetDevice(int device) {
    CALL(to_string(device));
    REQUIRE(device >= 0 && device < device_count());
    current_device = device;
    return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
    CALL(to_string(*mode));
    REQUIRE(*mode <= hipStreamCaptureModeRelaxed);
    std::swap(*mode, capture_mode);
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
    DEVICE_CALL();
    *total = total_memory();
    *free = *total - std::min(*total, allocated);
    return hipSuccess;
}

hipError_t hipMalloc(void** memory, size_t size) {
    DEVICE_CALL(to_string(size));
    REQUIRE(size > 0);
    if (size > total_memory() || allocated + size > total_memory()) return last_error = hipErrorOutOfMemory;
    // An unmapped page lies on either side.
    auto* start = static_cast<char*>(mmap(nullptr, size + 2 * kPage, PROT_NONE,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) + kPage;
    if (mprotect(start, size, PROT_READ | PROT_WRITE)) return last_error = hipErrorOutOfMemory;
    memset(start, 0x7b, std::min(size, size_t(16) << 20));
    allocated += allocations[start] = size;
    *memory = track("memory", start);
    return hipSuccess;
}

hipError_t hipFree(void* memory) {
    RELEASE("memory", memory);
    const auto allocation = allocations.extract(static_cast<char*>(memory));
    munmap(allocation.key() - kPage, allocation.mapped() + 2 * kPage);
    allocated -= allocation.mapped();
    return injected;
}

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t size, hipStream_t stream) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_stream(stream) && is_allocated(to, size));
    memset(to, value, size);
    return hipSuccess;
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t size, hipStream_t stream) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_stream(stream) && is_allocated(to, size) && is_allocated(from, size));
    memcpy(to, from, size);
    return hipSuccess;
}

hipError_t hipMemcpyDtoHAsync(void* to, hipDeviceptr_t from, size_t size, hipStream_t stream) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_stream(stream) && is_allocated(from, size) && !is_allocated(to, 1));
    resolve(stream)->downloads.emplace_back(to, string(static_cast<char*>(from), size));
    return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
    DEVICE_CALL();
    REQUIRE(flags == hipStreamNonBlocking);
    static int streams;
    *stream = track("stream", new ihipStream_t{++streams});
    return hipSuccess;
}

// The stream's memory stays, as events may still point to it.
hipError_t hipStreamDestroy(hipStream_t stream) {
    RELEASE("stream", stream);
    flock(stream->busy, LOCK_UN);
    close(stream->busy);
    return injected;
}

hipError_t hipStreamQuery(hipStream_t stream) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_stream(stream) && !resolve(stream)->capturing);
    return finish(resolve(stream));
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    BEGIN(name_of(stream));
    REQUIRE(is_stream(stream) && !resolve(stream)->capturing && !number_setting("stalled", 0));
    (void)finish(resolve(stream));
    return faulted ? hipErrorIllegalAddress : injected;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
    DEVICE_CALL();
    REQUIRE(is_stream(stream));
    *status = resolve(stream)->capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
    constexpr unsigned kDisableSystemFence = 0x20000000;
    DEVICE_CALL(flags & kDisableSystemFence ? "unfenced" : "fenced");
    if (flags & kDisableSystemFence && number_setting("version", 60342134) < 50600000)
        return last_error = hipErrorInvalidValue;
    flags &= ~kDisableSystemFence;
    REQUIRE(flags == hipEventDefault || flags == hipEventDisableTiming);
    *event = track("event", new ihipEvent_t{flags == hipEventDefault});
    return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
    RELEASE("event", event);
    delete event;
    return injected;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_live("event", event) && is_stream(stream) && !resolve(stream)->capturing);
    stream = resolve(stream);
    if (event->timed) occupy(stream, true);
    *event = {event->timed, stream, ++stream->enqueued, stream->clock_ms};
    return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) {
    DEVICE_CALL();
    REQUIRE(is_live("event", event));
    return event->stream ? finish(event->stream) : hipSuccess;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
    DEVICE_CALL();
    REQUIRE(is_live("event", start) && is_live("event", stop) && start->timed && stop->timed);
    REQUIRE(start->stream && start->stream == stop->stream && start->position < stop->position);
    REQUIRE(stop->position <= stop->stream->finished);
    *milliseconds = stop->time_ms - start->time_ms;
    return hipSuccess;
}
