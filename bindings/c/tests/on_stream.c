// Runs a built-in winner on the caller's stream and buffers. It links a HIP runtime.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include "expect.h"

#define HIP(call) EXPECT((call) == hipSuccess)

static hipStream_t stream;

static finddb_buffer on_device(const void *values, size_t bytes) {
    finddb_buffer buffer = {NULL, bytes};
    if (bytes) HIP(hipMalloc(&buffer.data, bytes));
    if (values) HIP(hipMemcpyHtoDAsync(buffer.data, (void *)values, bytes, stream));
    return buffer;
}

int main(void) {
    HIP(hipInit(0));
    HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));

    finddb_db *db;
    finddb_problem *problem;
    finddb_answer *answer;
    finddb_plan *plan;
    finddb_gemm gemm = {.struct_size = sizeof gemm, .m = 2, .n = 1, .k = 2, .alpha = 2, .beta = 1};
    finddb_request request = {.struct_size = sizeof request, .stream = stream};
    OK(finddb_open(NULL, &db));
    OK(finddb_problem_gemm(&gemm, &problem));
    OK(finddb_find(db, problem, &request, &answer));
    EXPECT(finddb_answer_checked(answer));
    OK(finddb_plan_create(db, problem, answer, &plan));

    float a[] = {1, 2, 3, 4}, b[] = {10, 100}, c[] = {5, 6};
    finddb_buffer buffers[] = {on_device(a, sizeof a), on_device(b, sizeof b),
                               on_device(c, sizeof c),
                               on_device(NULL, finddb_answer_workspace(answer))};
    OK(finddb_plan_run(plan, buffers, 3, buffers[3], stream));
    HIP(hipMemcpyDtoHAsync(c, buffers[2].data, sizeof c, stream));
    HIP(hipStreamSynchronize(stream));
    EXPECT(c[0] == 625 && c[1] == 846);

    for (int at = 0; at < 4; at++)
        if (buffers[at].data) HIP(hipFree(buffers[at].data));
    finddb_plan_destroy(plan);
    finddb_answer_destroy(answer);
    finddb_problem_destroy(problem);
    finddb_close(db);
    HIP(hipStreamDestroy(stream));
}
