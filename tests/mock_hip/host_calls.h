// Uploads and graphs.
#pragma once
#include "cuda_names.h"

struct hipGraphExec : ihipGraph {};

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void* from, size_t size, hipStream_t stream) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_stream(stream) && is_allocated(to, size));
    memcpy(to, from, size);
    return hipSuccess;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_live("stream", stream) && !stream->capturing);
    stream->capturing = track("graph", new ihipGraph);
    ++captures;
    return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
    BEGIN(name_of(stream));
    REQUIRE(is_live("stream", stream) && stream->capturing);
    *graph = stream->capturing;
    stream->capturing = nullptr;
    --captures;
    // A capture that fails has ended all the same, and gives no graph.
    if (injected) untrack(*graph), delete *graph, *graph = nullptr;
    return injected;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* ready, hipGraph_t graph, unsigned long long) {
    DEVICE_CALL();
    REQUIRE(is_live("graph", graph));
    *ready = track("ready graph", new hipGraphExec{*graph});
    return hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t ready, hipStream_t stream) {
    DEVICE_CALL(name_of(stream));
    REQUIRE(is_live("ready graph", ready));
    for (auto& launch : ready->launches)
        if (const hipError_t status = launch(stream)) return status;
    return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
    RELEASE("graph", graph);
    delete graph;
    return injected;
}

hipError_t hipGraphExecDestroy(hipGraphExec_t ready) {
    RELEASE("ready graph", ready);
    delete ready;
    return injected;
}

IN_CONTEXT(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, (void* to, void* from, size_t size, hipStream_t on), to, from, size, on)
IN_CONTEXT(cuStreamBeginCapture_v2, hipStreamBeginCapture, (hipStream_t stream, hipStreamCaptureMode mode), stream, mode)
IN_CONTEXT(cuStreamEndCapture, hipStreamEndCapture, (hipStream_t stream, hipGraph_t* graph), stream, graph)
IN_CONTEXT(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, (hipGraphExec_t* ready, hipGraph_t graph, unsigned long long flags), ready, graph, flags)
IN_CONTEXT(cuGraphLaunch, hipGraphLaunch, (hipGraphExec_t ready, hipStream_t stream), ready, stream)
IN_CONTEXT(cuGraphDestroy, hipGraphDestroy, (hipGraph_t graph), graph)
IN_CONTEXT(cuGraphExecDestroy, hipGraphExecDestroy, (hipGraphExec_t ready), ready)
