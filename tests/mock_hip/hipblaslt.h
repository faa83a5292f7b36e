// hipBLASLt as its header has it, in fp32. Its heuristic proposes solution 17, and the fastest is 600.
#pragma once
#include "rocblas.h"

namespace {

// An operation, a layout or a preference: each attribute's value by its number.
struct LtAttributes {
    std::map<int, long> values;
    long rows = 0, columns = 0, leading = 0;
    long get(int name, long otherwise) const { return values.count(name) ? values.at(name) : otherwise; }
};

struct LtAlgorithm {
    int index, rest[3];
    size_t max_workspace;
};

struct LtResult {
    LtAlgorithm algorithm;
    size_t workspace;
    int state;
    float waves;
    int reserved[4];
};
static_assert(sizeof(LtAlgorithm) == 24 && sizeof(LtResult) == 56);

// `sizes` has the size of each attribute that exists.
int set_attribute(LtAttributes* of, int name, const void* bytes, size_t size, std::vector<size_t> sizes) {
    REQUIRE(is_live("hipblaslt descriptor", of) && size_t(name) < sizes.size() && size == sizes[name]);
    return memcpy(&(of->values[name] = 0), bytes, size), 0;
}

int destroy(LtAttributes* descriptor) {
    REQUIRE(is_live("hipblaslt descriptor", descriptor));
    return untrack(descriptor), delete descriptor, 0;
}

}  // namespace

extern "C" {

int hipblasLtCreate(int** handle) {
    DEVICE_CALL();
    return *handle = track("hipblaslt", new int), 0;
}

int hipblasLtDestroy(int* handle) {
    RELEASE("hipblaslt", handle);
    return delete handle, injected;
}

int hipblasLtGetVersion(int* handle, int* version) { return *version = 100201, !is_live("hipblaslt", handle); }

int hipblasLtGetGitRevision(int* handle, char* revision) {
    return strcpy(revision, "0a1b2c3d"), !is_live("hipblaslt", handle);
}

int hipblasLtMatmulDescCreate(LtAttributes** made, int compute_type, int scale_type) {
    REQUIRE((compute_type == 2 || compute_type == 6) && scale_type == 0);
    return *made = track("hipblaslt descriptor", new LtAttributes), 0;
}

int hipblasLtMatrixLayoutCreate(LtAttributes** made, int type, long rows, long columns, long leading) {
    REQUIRE(type == 0 && leading >= rows);
    return *made = track("hipblaslt descriptor", new LtAttributes{{}, rows, columns, leading}), 0;
}

int hipblasLtMatmulPreferenceCreate(LtAttributes** made) {
    return *made = track("hipblaslt descriptor", new LtAttributes), 0;
}

int hipblasLtMatmulDescSetAttribute(LtAttributes* of, int name, const void* bytes, size_t size) {
    return set_attribute(of, name, bytes, size, {4, 4, 4, 8, 4});
}

int hipblasLtMatrixLayoutSetAttribute(LtAttributes* of, int name, const void* bytes, size_t size) {
    return set_attribute(of, name, bytes, size, {4, 8});
}

int hipblasLtMatmulPreferenceSetAttribute(LtAttributes* of, int name, const void* bytes, size_t size) {
    return set_attribute(of, name, bytes, size, {4, 8});
}

int hipblasLtMatmulDescDestroy(LtAttributes* it) { return destroy(it); }
int hipblasLtMatrixLayoutDestroy(LtAttributes* it) { return destroy(it); }
int hipblasLtMatmulPreferenceDestroy(LtAttributes* it) { return destroy(it); }

int hipblasLtMatmulAlgoGetHeuristic(int* handle, LtAttributes*, LtAttributes*, LtAttributes*, LtAttributes*,
                                    LtAttributes*, LtAttributes* preference, int room, LtResult* list, int* count) {
    DEVICE_CALL();
    REQUIRE(is_live("hipblaslt", handle));
    std::vector<int> solutions = shuffled({0, 5, 230, kFastest, 24641});
    solutions.insert(solutions.begin(), 17);
    *count = std::min<int>(room, solutions.size());
    for (int at = 0; at < *count; ++at) list[at] = {{solutions[at], {}, size_t(preference->get(1, 0))}, 4096};
    return 0;
}

int hipblasLtMatmul(int* handle, LtAttributes* operation, const float* alpha, const float* a, LtAttributes* of_a,
                    const float* b, LtAttributes* of_b, const float* beta, const float* c, LtAttributes* of_c,
                    float* d, LtAttributes* of_d, const LtAlgorithm* algorithm, void* workspace, size_t size,
                    hipStream_t stream) {
    DEVICE_CALL(to_string(algorithm->index));
    const int op_a = operation->get(0, kPlain), op_b = operation->get(1, kPlain), epilogue = operation->get(2, 1);
    REQUIRE(is_live("hipblaslt", handle) && is_stream(stream) && is_allocated(workspace, size));
    REQUIRE((op_a == kPlain || op_a == kTransposed) && (op_b == kPlain || op_b == kTransposed));
    REQUIRE(size >= algorithm->max_workspace && (epilogue == 1 || epilogue == 2 || epilogue == 4 || epilogue == 6));
    const auto* bias = epilogue & 4 ? reinterpret_cast<const float*>(operation->get(3, 0)) : nullptr;
    REQUIRE(!(epilogue & 4) || (operation->get(4, -1) == 0 && is_allocated(bias, 4 * of_d->rows)));
    const auto matrix = [](const float* start, LtAttributes* of, int op) {
        return Matrix{start, of->leading, of->get(1, 0), op};
    };
    multiply(stream, algorithm->index, of_d->rows, of_d->columns, op_a == kPlain ? of_a->columns : of_a->rows,
             of_d->get(0, 1), *alpha, matrix(a, of_a, op_a), matrix(b, of_b, op_b), *beta, matrix(c, of_c, kPlain),
             matrix(d, of_d, kPlain), bias, epilogue & 2);
    return 0;
}

}
