// Hands over HIP source and a spec, to be compiled, checked and timed in workers.
// Usage: kernels FINDDB_EXECUTABLE SPEC_FILE
#include "expect.h"

#define SOLVER(...) (&(finddb_solver){.struct_size = sizeof(finddb_solver), __VA_ARGS__})
#define SPEC(...) (&(finddb_spec){.struct_size = sizeof(finddb_spec), __VA_ARGS__})

// The default config, whose SKIP is 1, leaves out a term.
static const char dot_source[] =
    "__global__ void dot(const float *a, const float *b, float *c, float *sum, int k) {\n"
    "    *sum = 0;\n"
    "    for (int at = SKIP; at < k; at += STEP) *sum += a[at] * b[at];\n"
    "    *c = *sum;\n"
    "}\n";

// It doubles only under the kernel options that the test sets, and CRASH=1 ends its worker.
static const char twice_source[] =
    "__global__ void twice(float *x) {\n"
    "    if (CRASH) __builtin_trap();\n"
    "    x[threadIdx.x] *= FINDDB_LOAD_GLOBAL_WIDTH;\n"
    "}\n"
    "__global__ void plain(float *x) { x[threadIdx.x] += x[threadIdx.x]; }\n";
static const char twice_spec[] =
    "kernel = 'twice'\n"
    "reference = {kernel = 'plain'}\n"
    "grid = [1]\n"
    "block = ['n']\n"
    "arguments = [{name='x', type='float', size='n', access='inout'}]\n"
    "problems = [{n = 4}]\n"
    "objective = '8 / time'\n"
    "parameters = {CRASH = [0, 1]}\n";

static const char *kernel_name = "dot";
static uint32_t cluster;
static int outcome = FINDDB_DONE;

static int launches(void *data, const finddb_problem *problem, const finddb_config *config,
                    finddb_program *program) {
    finddb_gemm gemm = {.struct_size = sizeof gemm};
    OK(finddb_problem_get_gemm(problem, 0, &gemm));
    finddb_argument arguments[] = {{FINDDB_ARGUMENT_BUFFER, 0},
                                   {FINDDB_ARGUMENT_BUFFER, 1},
                                   {FINDDB_ARGUMENT_BUFFER, 2},
                                   {FINDDB_ARGUMENT_WORKSPACE, 0},
                                   {FINDDB_ARGUMENT_VALUE, sizeof gemm.k, &gemm.k}};
    finddb_launch launch = {.struct_size = sizeof launch,
                            .kernel = kernel_name,
                            .grid = {1},
                            .block = {1},
                            .cluster = cluster,
                            .arguments = arguments,
                            .argument_count = 5,
                            .options = (const char *[]){"-DSTEP=1"},
                            .option_count = 1};
    finddb_program_add(program, &launch);
    return outcome;
}

static bool is_a_gemm(void *data, const finddb_problem *problem) {
    return finddb_problem_is_plain(problem);
}

static int one_float(void *data, const finddb_problem *problem, const finddb_config *config,
                     uint64_t *bytes) {
    *bytes = sizeof(float);
    return FINDDB_DONE;
}

// `work` is what the objective divides by the time, or 0 if there is no objective.
static void expect_winner(const finddb_db *db, const finddb_problem *problem, const char *config,
                          double work) {
    finddb_answer *answer;
    OK(finddb_search(db, problem, NULL, &answer));
    SAME(finddb_config_text(finddb_answer_config(answer)), config);
    EXPECT(finddb_answer_checked(answer) && finddb_answer_measured(answer) == 2);
    EXPECT(!finddb_answer_uncompared(answer, 0));
    const double done = finddb_answer_objective(answer) * finddb_answer_time_ms(answer);
    EXPECT(done >= 0.999 * work && done <= 1.001 * work);
    finddb_answer_destroy(answer);
}

static size_t stale_problems(const finddb_builder *builder) {
    finddb_store *store;
    finddb_results *results;
    OK(finddb_store_open(builder, &store));
    OK(finddb_store_stale(store, NULL, NULL, &results));
    const size_t count = finddb_results_count(results);
    finddb_results_destroy(results);
    finddb_store_close(store);
    return count;
}

int main(int argc, char **argv) {
    finddb_solvers *solvers;
    finddb_problems *listed;
    finddb_kernel_options *options;
    finddb_space *space;
    OK(finddb_solvers_create(&solvers));
    OK(finddb_solvers_add_spec(solvers, SPEC(.path = argv[2]), NULL));
    OK(finddb_solvers_add_spec(solvers, SPEC(.text = twice_spec, .source = twice_source), &listed));
    OK(finddb_kernel_options_create("loadGlobalWidth=2", &options));
    OK(finddb_solvers_set_kernel_options(solvers, options));
    OK(finddb_space_create(&space));
    OK(finddb_space_add_ints(space, "SKIP", (int64_t[]){1, 0}, 2));
    OK(finddb_solvers_add(
        solvers, SOLVER(.name = "dot", .space = space, .source = dot_source, .launches = launches,
                        .workspace = one_float, .applies = is_a_gemm)));
    INVALID(finddb_solvers_add(solvers, SOLVER(.name = "bare", .source = dot_source)),
            "`launches`");
    INVALID(finddb_solvers_add(solvers, SOLVER(.name = "lost", .source = "", .include = "absent",
                                               .launches = launches)),
            "no folder absent");
    INVALID(finddb_solvers_add_spec(solvers, SPEC(.source = twice_source), NULL), "either `path`");
    INVALID(finddb_solvers_add_spec(solvers, SPEC(.text = "\ngrid = ["), NULL), "spec:2");

    finddb_builder *builder;
    finddb_db *db;
    finddb_problem *dot;
    finddb_answer *answer;
    OK(finddb_builder_create(&builder));
    OK(finddb_builder_set(builder, "worker", argv[1]));
    OK(finddb_builder_set_solvers(builder, solvers));
    OK(finddb_open(builder, &db));
    expect_winner(db, finddb_problems_at(listed, 0), "CRASH=0", 8);
    OK(finddb_problem_parse("gemm-NN-1x1x4-FP32", &dot));
    kernel_name = NULL;
    FAILS(finddb_search(db, dot, NULL, &answer), FINDDB_ERROR_CALLBACK, "`kernel` is null");
    kernel_name = "dot";
    outcome = FINDDB_ABORT;
    FAILS(finddb_search(db, dot, NULL, &answer), FINDDB_ERROR_CALLBACK, "it returned 1006");
    // Neither was held against a config, so both configs are measured now.
    outcome = FINDDB_DONE;
    expect_winner(db, dot, "SKIP=0", 0);
    // An edited launch outdates the results of `dot`, and so do its first kernel options.
    OK(finddb_flush(db));
    EXPECT(stale_problems(builder) == 0);
    kernel_name = "renamed";
    EXPECT(stale_problems(builder) == 1);
    kernel_name = "dot";
    OK(finddb_kernel_options_set(options, "loadGlobalWidth", "1"));
    OK(finddb_solvers_set_kernel_options(solvers, options));
    OK(finddb_builder_set_solvers(builder, solvers));
    EXPECT(stale_problems(builder) == 1);
    finddb_problem_destroy(dot);
    OK(finddb_problem_parse("gemm-NN-1x1x8-FP32", &dot));
    cluster = 2;
    FAILS(finddb_search(db, dot, NULL, &answer), FINDDB_ERROR_NO_ANSWER, "clusters of 2");
    finddb_problem_destroy(dot);
    OK(finddb_problem_parse("gemm-NN-1x1x16-FP32", &dot));
    outcome = FINDDB_FAILED;
    FAILS(finddb_search(db, dot, NULL, &answer), FINDDB_ERROR_NO_ANSWER, "it returned 1");

    finddb_problem_destroy(dot);
    finddb_close(db);
    finddb_builder_destroy(builder);
    finddb_space_destroy(space);
    finddb_kernel_options_destroy(options);
    finddb_problems_destroy(listed);
    finddb_solvers_destroy(solvers);
}
