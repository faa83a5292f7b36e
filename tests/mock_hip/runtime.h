// The HIP runtime, on host memory. Work runs at once, but counts as pending until it is waited for.
#pragma once
#include <hip/hip_runtime_api.h>
#include <link.h>
#include <time.h>

#include "emulator.h"

struct ihipStream_t {
    int number;
    bool capturing = false;
    double clock_ms = 0;
    unsigned long enqueued = 0, finished = 0;
    std::vector<std::pair<void*, string>> downloads;
};

struct ihipEvent_t {
    ihipStream_t* stream = nullptr;
    unsigned long position;
    double time_ms;
};

struct ihipModuleSymbol_t {
    ihipModule_t* module;
    string name;
    emulated::Entry entry;
    size_t dynamic_shared_limit;
};

struct ihipModule_t {
    void* library;
    size_t static_shared = 0, tls_module = 0;
    std::vector<ihipModuleSymbol_t*> functions;
};

extern "C" void* __tls_get_addr(size_t* module_and_offset);

namespace {

constexpr size_t kPage = 4096;

bool initialised, faulted;
size_t allocated;
auto& allocations = *new std::map<char*, size_t>;
auto& default_stream = *new ihipStream_t{0};
thread_local int current_device;
thread_local hipStreamCaptureMode capture_mode;
thread_local hipError_t last_error;

size_t total_memory() { return number_setting("memory", size_t(1) << 30); }
int device_count() { return number_setting("devices", 1); }
size_t shared_limit() { return number_setting("shared_memory", 64 << 10); }
string architecture() { return setting("arch", "gfx90a:sramecc+:xnack-"); }
int warp_size() { return architecture().rfind("gfx9", 0) == 0 ? 64 : 32; }
ihipStream_t* resolve(hipStream_t stream) { return stream ? stream : &default_stream; }
bool is_stream(hipStream_t stream) { return !stream || is_live("stream", stream); }
string name_of(hipStream_t stream) {
    return is_stream(stream) ? "stream=" + to_string(resolve(stream)->number) : "stream=?";
}

bool is_allocated(const void* start, size_t size) {
    auto* first = static_cast<char*>(const_cast<void*>(start));
    auto after = allocations.upper_bound(first);
    return after != allocations.begin() && (--after, first + size <= after->first + after->second);
}

double thread_time_ms() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

hipError_t finish(ihipStream_t* stream) {
    if (number_setting("stalled", 0)) return last_error = hipErrorNotReady;
    for (auto& [to, bytes] : stream->downloads) memcpy(to, bytes.data(), bytes.size());
    stream->downloads.clear();
    stream->finished = stream->enqueued;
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
// A call that works on the current device, and fails for good after a fault.
#define DEVICE_CALL(...)                                                  \
    CALL(__VA_ARGS__);                                                    \
    REQUIRE(initialised);                                                 \
    REQUIRE(current_device == int(number_setting("expected_device", 0))); \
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

// Captured launches are logged and not run.
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_live("stream", stream));
    stream->capturing = true;
    return hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
    DEVICE_CALL();
    REQUIRE(is_stream(stream));
    *status = resolve(stream)->capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
    DEVICE_CALL();
    REQUIRE(flags == hipEventDefault || flags == hipEventDisableTiming);
    *event = track("event", new ihipEvent_t);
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
    *event = {stream, ++stream->enqueued, stream->clock_ms};
    return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) {
    DEVICE_CALL();
    REQUIRE(is_live("event", event));
    return event->stream ? finish(event->stream) : hipSuccess;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
    DEVICE_CALL();
    REQUIRE(is_live("event", start) && is_live("event", stop));
    REQUIRE(start->stream && start->stream == stop->stream && start->position < stop->position);
    REQUIRE(stop->position <= stop->stream->finished);
    *milliseconds = stop->time_ms - start->time_ms;
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    DEVICE_CALL();
    const auto* header = static_cast<const ImageHeader*>(image);
    if (memcmp(header->magic, kMagic, sizeof kMagic)) return last_error = hipErrorInvalidImage;
    const string path = write_scratch(header + 1, header->size);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    unlink(path.c_str());
    if (!library) return last_error = hipErrorInvalidImage;
    *module = track("module", new ihipModule_t{library});
    dlinfo(library, RTLD_DI_TLS_MODID, &(*module)->tls_module);
    const auto* elf = reinterpret_cast<const Elf64_Ehdr*>(header + 1);
    const auto* segments = reinterpret_cast<const Elf64_Phdr*>(elf->e_ident + elf->e_phoff);
    for (int at = 0; at < elf->e_phnum; ++at)
        if (segments[at].p_type == PT_TLS) (*module)->static_shared = segments[at].p_memsz;
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
    RELEASE("module", module);
    for (auto* function : module->functions) untrack(function), delete function;
    dlclose(module->library);
    delete module;
    return injected;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    DEVICE_CALL(name);
    REQUIRE(is_live("module", module));
    auto* entry = static_cast<emulated::Entry*>(dlsym(module->library, name));
    if (!entry || strncmp(name, "lowered_", 8)) return last_error = hipErrorNotFound;
    const size_t room = shared_limit() - std::min(shared_limit(), module->static_shared);
    *function = track("function", new ihipModuleSymbol_t{module, name + 8, *entry, room});
    module->functions.push_back(*function);
    return hipSuccess;
}

hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t function) {
    DEVICE_CALL();
    REQUIRE(is_live("function", function));
    const bool threads = attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    REQUIRE(threads || attribute == HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    *value = threads ? number_setting("function_threads", kMaxThreads) : function->module->static_shared;
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra) {
    char shape[128];
    snprintf(shape, sizeof shape, " grid=%u,%u,%u block=%u,%u,%u shared=%u ", grid_x, grid_y, grid_z,
             block_x, block_y, block_z, shared_bytes);
    DEVICE_CALL((is_live("function", function) ? function->name : "?") + shape + name_of(stream));
    REQUIRE(is_live("function", function) && is_stream(stream) && arguments && !extra);
    REQUIRE(grid_x && grid_y && grid_z && block_x && block_y && block_z);
    REQUIRE(size_t(block_x) * block_y * block_z <= number_setting("function_threads", kMaxThreads));
    REQUIRE(shared_bytes <= function->dynamic_shared_limit);
    stream = resolve(stream);
    if (stream->capturing) return hipSuccess;

    ihipModule_t& module = *function->module;
    auto& machine = *static_cast<Machine*>(dlsym(module.library, "emulated_machine"));
    machine = {{}, {}, {block_x, block_y, block_z}, {grid_x, grid_y, grid_z}, warp_size()};
    size_t tls_start[] = {module.tls_module, 0};
    const Span fixed = {module.static_shared ? __tls_get_addr(tls_start) : nullptr, module.static_shared};
    const Span dynamic = {dlsym(module.library, "emulated_dynamic_shared"), shared_bytes};
    const double start = thread_time_ms();
    faulted = !run_grid(machine, function->entry.run, arguments, fixed, dynamic);
    // AMD's runtime ends the process on a memory fault, where NVIDIA's reports it.
    if (faulted && number_setting("abort_on_fault", 0)) fputs("Memory access fault\n", stderr), abort();
    stream->clock_ms += machine.delay_ms ? machine.delay_ms : thread_time_ms() - start + 1e-4;
    return hipSuccess;
}
