// Pins the binary interface of release 0.1.0: its constants, layouts and functions. A program that
// was built against that header must run with this library, so nothing here may ever be edited.
#include <stddef.h>

#include "expect.h"

#define CONSTANT(name, value) _Static_assert(name == value, #name);
#define FIELD(owner, name, offset, ...)                                                            \
    _Static_assert(offsetof(owner, name) == offset &&                                              \
                       __builtin_types_compatible_p(__typeof__(((owner *)0)->name), __VA_ARGS__),  \
                   #name);
// Each function must have its old type, and taking its address proves that it is exported.
#define FUNCTION(name, result, ...) result (*const released_##name)(__VA_ARGS__) = finddb_##name;

typedef finddb_status status;
typedef const char *text;
typedef const finddb_problem *problem;
typedef const finddb_config *config;

// clang-format off
CONSTANT(FINDDB_OK, 0) CONSTANT(FINDDB_ERROR_INVALID, 1) CONSTANT(FINDDB_ERROR_NO_DEVICE, 2)
CONSTANT(FINDDB_ERROR_DEVICE, 3) CONSTANT(FINDDB_ERROR_TOO_BIG, 4)
CONSTANT(FINDDB_ERROR_NO_ANSWER, 5) CONSTANT(FINDDB_ERROR_STORE, 6)
CONSTANT(FINDDB_ERROR_CALLBACK, 7) CONSTANT(FINDDB_ERROR_INTERNAL, 8)
CONSTANT(FINDDB_DONE, 0) CONSTANT(FINDDB_FAILED, 1) CONSTANT(FINDDB_FAILED_WRONG, 1001)
CONSTANT(FINDDB_FAILED_COMPILE, 1002) CONSTANT(FINDDB_FAILED_LIMIT, 1003)
CONSTANT(FINDDB_FAILED_MEMORY, 1004) CONSTANT(FINDDB_FAILED_TIMEOUT, 1005)
CONSTANT(FINDDB_ABORT, 1006)
CONSTANT(FINDDB_FP32, 0) CONSTANT(FINDDB_FP16, 1) CONSTANT(FINDDB_BF16, 2)
CONSTANT(FINDDB_FP64, 3) CONSTANT(FINDDB_INT8, 4)
CONSTANT(FINDDB_FORWARD, 0) CONSTANT(FINDDB_BACKWARD_DATA, 1) CONSTANT(FINDDB_BACKWARD_WEIGHTS, 2)

FIELD(finddb_request, struct_size, 0, size_t)
FIELD(finddb_request, solvers, 8, const finddb_solvers *)
FIELD(finddb_request, settings, 16, const finddb_settings *)
FIELD(finddb_request, stream, 24, void *)
FIELD(finddb_request, keep_going, 32, bool (*)(void *))
FIELD(finddb_request, user_data, 40, void *)

FIELD(finddb_buffer, data, 0, void *)
FIELD(finddb_buffer, bytes, 8, size_t)

FIELD(finddb_conv, struct_size, 0, size_t)
FIELD(finddb_conv, spatial_dims, 8, uint32_t)
FIELD(finddb_conv, x, 12, uint32_t[5])
FIELD(finddb_conv, w, 32, uint32_t[5])
FIELD(finddb_conv, pads, 52, uint32_t[3])
FIELD(finddb_conv, strides, 64, uint32_t[3])
FIELD(finddb_conv, dilations, 76, uint32_t[3])
FIELD(finddb_conv, groups, 88, uint32_t)
FIELD(finddb_conv, direction, 92, uint32_t)
FIELD(finddb_conv, data_type, 96, uint32_t)
FIELD(finddb_conv, channels_last, 100, uint32_t)
FIELD(finddb_conv, deterministic, 104, uint32_t)
FIELD(finddb_conv, tf32, 108, uint32_t)

FIELD(finddb_gemm, struct_size, 0, size_t)
FIELD(finddb_gemm, m, 8, uint32_t)
FIELD(finddb_gemm, n, 12, uint32_t)
FIELD(finddb_gemm, k, 16, uint32_t)
FIELD(finddb_gemm, batch, 20, uint32_t)
FIELD(finddb_gemm, alpha, 24, double)
FIELD(finddb_gemm, beta, 32, double)
FIELD(finddb_gemm, leading, 40, uint64_t[3])
FIELD(finddb_gemm, batch_strides, 64, uint64_t[3])
FIELD(finddb_gemm, data_type, 88, uint32_t)
FIELD(finddb_gemm, transpose_a, 92, uint32_t)
FIELD(finddb_gemm, transpose_b, 96, uint32_t)
FIELD(finddb_gemm, tf32, 100, uint32_t)

FIELD(finddb_solver, struct_size, 0, size_t)
FIELD(finddb_solver, name, 8, text)
FIELD(finddb_solver, version, 16, text)
FIELD(finddb_solver, space, 24, const finddb_space *)
FIELD(finddb_solver, user_data, 32, void *)
FIELD(finddb_solver, applies, 40, bool (*)(void *, problem))
FIELD(finddb_solver, workspace, 48, int32_t (*)(void *, problem, config, uint64_t *))
FIELD(finddb_solver, run, 56, int32_t (*)(void *, problem, config))
FIELD(finddb_solver, time, 64, int32_t (*)(void *, problem, config, double *))
FIELD(finddb_solver, check, 72, int32_t (*)(void *, problem, config))
FIELD(finddb_solver, is_specialised, 80, uint32_t)
FIELD(finddb_solver, is_nondeterministic, 84, uint32_t)
_Static_assert(sizeof(finddb_buffer) == 16, "a buffer is passed by value");

FUNCTION(answer_solver, text, const finddb_answer *)
FUNCTION(answer_config, config, const finddb_answer *)
FUNCTION(answer_time_ms, double, const finddb_answer *)
FUNCTION(answer_workspace, uint64_t, const finddb_answer *)
FUNCTION(answer_source, text, const finddb_answer *)
FUNCTION(answer_checked, bool, const finddb_answer *)
FUNCTION(answer_provisional, bool, const finddb_answer *)
FUNCTION(answer_measured, size_t, const finddb_answer *)
FUNCTION(answer_ranking, text, const finddb_answer *, size_t)
FUNCTION(answer_destroy, void, finddb_answer *)
FUNCTION(fail, int32_t, int32_t, text)
FUNCTION(builder_create, status, finddb_builder **)
FUNCTION(builder_set, status, finddb_builder *, text, text)
FUNCTION(builder_set_solvers, status, finddb_builder *, const finddb_solvers *)
FUNCTION(builder_destroy, void, finddb_builder *)
FUNCTION(open, status, const finddb_builder *, finddb_db **)
FUNCTION(flush, status, const finddb_db *)
FUNCTION(sync, status, const finddb_db *)
FUNCTION(close, void, finddb_db *)
FUNCTION(find, status, const finddb_db *, problem, const finddb_request *, finddb_answer **)
FUNCTION(search, status, const finddb_db *, problem, const finddb_request *, finddb_answer **)
FUNCTION(default_workspace, status, const finddb_db *, problem, const finddb_request *, uint64_t *)
FUNCTION(record, status, const finddb_db *, problem, const finddb_request *, text, text,
         const float *, size_t, bool)
FUNCTION(plan_create, status, const finddb_db *, problem, const finddb_answer *, finddb_plan **)
FUNCTION(plan_buffer_bytes, uint64_t, const finddb_plan *, size_t)
FUNCTION(plan_run, status, const finddb_plan *, const finddb_buffer *, size_t, finddb_buffer,
         void *)
FUNCTION(plan_destroy, void, finddb_plan *)
FUNCTION(problem_create, status, text, const text *, const int64_t *, size_t, finddb_problem **)
FUNCTION(problem_parse, status, text, finddb_problem **)
FUNCTION(problem_conv, status, const finddb_conv *, finddb_problem **)
FUNCTION(problem_gemm, status, const finddb_gemm *, finddb_problem **)
FUNCTION(problem_key, text, problem)
FUNCTION(problem_int, status, problem, text, int64_t *)
FUNCTION(problem_destroy, void, finddb_problem *)
FUNCTION(settings_create, status, finddb_settings **)
FUNCTION(settings_set, status, finddb_settings *, text, text)
FUNCTION(settings_set_benchmarking, status, finddb_settings *, bool)
FUNCTION(settings_set_workspace_limit, status, finddb_settings *, uint64_t)
FUNCTION(settings_set_default_workspace, status, finddb_settings *, uint64_t)
FUNCTION(settings_selected_workspace, status, const finddb_settings *, uint64_t *)
FUNCTION(settings_destroy, void, finddb_settings *)
FUNCTION(solvers_create, status, finddb_solvers **)
FUNCTION(solvers_add_built_in, status, finddb_solvers *)
FUNCTION(solvers_add, status, finddb_solvers *, const finddb_solver *)
FUNCTION(solvers_destroy, void, finddb_solvers *)
FUNCTION(space_create, status, finddb_space **)
FUNCTION(space_add_ints, status, finddb_space *, text, const int64_t *, size_t)
FUNCTION(space_add_words, status, finddb_space *, text, const text *, size_t)
FUNCTION(space_restrict, status, finddb_space *, text)
FUNCTION(space_destroy, void, finddb_space *)
FUNCTION(config_text, text, config)
FUNCTION(config_int, status, config, text, int64_t *)
FUNCTION(config_word, status, config, text, text *)
FUNCTION(last_error, text, void)
FUNCTION(version, text, void)
FUNCTION(on_warning, void, void (*)(void *, text), void *)
// clang-format on

// Cuts a struct down to its old size. What follows it in an old program's memory is not zero.
#define AS_RELEASED(value, size)                                                                   \
    (memset((char *)&(value) + size, 0xa5, sizeof(value) - size), (value).struct_size = size,      \
     &(value))

static int takes_a_millisecond(void *data, problem asked, config tried, double *ms) {
    *ms = 1;
    return FINDDB_DONE;
}

static void count(void *warnings, text message) { *(int *)warnings += !!strstr(message, "alpha"); }

int main(void) {
    finddb_problem *made;
    finddb_conv conv = {.spatial_dims = 2,
                        .x = {1, 3, 8, 8},
                        .w = {4, 3, 3, 3},
                        .channels_last = 1,
                        .data_type = FINDDB_FP16};
    OK(finddb_problem_conv(AS_RELEASED(conv, 112), &made));
    SAME(finddb_problem_key(made), "3-8-8-3x3-4-6-6-1-0x0-1x1-1x1-0-NHWC-NHWC-NHWC-FP16-F");
    finddb_problem_destroy(made);

    // An old program cannot say that it means an alpha of 0, so it gets one with a warning.
    int warnings = 0;
    finddb_gemm gemm = {.m = 2, .n = 3, .k = 4, .beta = 1};
    finddb_on_warning(count, &warnings);
    OK(finddb_problem_gemm(AS_RELEASED(gemm, 104), &made));
    SAME(finddb_problem_key(made), "gemm-NN-2x3x4-FP32_alpha0_beta1");
    EXPECT(warnings == 1);
    finddb_on_warning(NULL, NULL);

    finddb_db *db;
    finddb_solvers *solvers;
    finddb_answer *answer;
    finddb_solver solver = {.name = "old", .time = takes_a_millisecond};
    OK(finddb_solvers_create(&solvers));
    OK(finddb_solvers_add(solvers, AS_RELEASED(solver, 88)));
    // The old header says that a solver is deterministic unless it says otherwise.
    finddb_settings *settings;
    OK(finddb_settings_create(&settings));
    OK(finddb_settings_set(settings, "deterministic", "1"));
    finddb_request request = {.solvers = solvers, .settings = settings};
    OK(finddb_open(NULL, &db));
    OK(finddb_find(db, made, AS_RELEASED(request, 48), &answer));
    SAME(finddb_answer_solver(answer), "old");
    EXPECT(finddb_answer_time_ms(answer) == 1);
    finddb_answer_destroy(answer);
    finddb_close(db);
    finddb_settings_destroy(settings);
    finddb_solvers_destroy(solvers);
    finddb_problem_destroy(made);
}
