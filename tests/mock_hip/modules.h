// Loads code objects, and launches their kernels.
#pragma once
#include <link.h>

#include "runtime.h"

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
    std::vector<char*> variables;
};

extern "C" void* __tls_get_addr(size_t* module_and_offset);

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
    for (char* variable : module->variables) globals.erase(variable);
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

hipError_t hipModuleGetGlobal(hipDeviceptr_t* start, size_t* size, hipModule_t module, const char* name) {
    DEVICE_CALL(name);
    REQUIRE(is_live("module", module));
    char* variable = static_cast<char*>(dlsym(module->library, name));
    Dl_info info;
    void* symbol = nullptr;
    if (!variable || !dladdr1(variable, &info, &symbol, RTLD_DL_SYMENT) || !symbol)
        return last_error = hipErrorNotFound;
    module->variables.push_back(variable);
    *start = variable;
    *size = globals[variable] = static_cast<Elf64_Sym*>(symbol)->st_size;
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
    if (setting("expected_device", "0") == "any") append(state.calls, "launched on " + to_string(current_device));
    REQUIRE(is_live("function", function) && is_stream(stream) && arguments && !extra);
    REQUIRE(grid_x && grid_y && grid_z && block_x && block_y && block_z);
    REQUIRE(size_t(block_x) * block_y * block_z <= number_setting("function_threads", kMaxThreads));
    REQUIRE(shared_bytes <= function->dynamic_shared_limit);
    stream = resolve(stream);
    if (stream->capturing) {
        std::vector<string> values;
        for (const size_t* size = function->entry.parameter_sizes; *size; ++size)
            values.emplace_back(static_cast<char*>(*arguments++), *size);
        stream->capturing->launches.push_back([=](hipStream_t on) mutable {
            std::vector<void*> copies;
            for (string& value : values) copies.push_back(value.data());
            return hipModuleLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                         shared_bytes, on, copies.data(), nullptr);
        });
        return hipSuccess;
    }

    occupy(stream, false);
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
    if (machine.cycles && number_setting("log_cycles", 0)) append(state.calls, "cycles " + to_string(machine.cycles));
    // The spacers that are subtracted from a time must all take the same.
    if (machine.cycles && function->name == "finddb_checker") machine.delay_ms = 1.0 / 512;
    if (__builtin_isinf(machine.delay_ms)) state.settings["stalled"] = "1";
    stream->clock_ms += machine.delay_ms ? machine.delay_ms : thread_time_ms() - start + 1e-4;
    return hipSuccess;
}
