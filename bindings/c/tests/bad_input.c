// Every pointer of every look-up function is NULL once, and every text is invalid UTF-8 once.
#include "expect.h"

#define IS_NULL(call, name) INVALID(call, "`" name "` is null")
// The expression `call` must use the variable `t` as its text argument.
#define BAD_TEXT(call, name)                                                                       \
    do {                                                                                           \
        const char *t = NULL;                                                                      \
        IS_NULL(call, name);                                                                       \
        t = "caf\xe9";                                                                             \
        INVALID(call, "`" name "` is not UTF-8");                                                  \
    } while (0)

static finddb_builder *builder;
static finddb_db *db;
static finddb_problem *problem;
static finddb_answer *answer;
static finddb_solvers *solvers;
static finddb_space *space;
static finddb_settings *settings;
static finddb_plan *plan;
static const int64_t one[] = {1};
static const char *const names[] = {"n"};

static void handles(void) {
    IS_NULL(finddb_builder_create(NULL), "out");
    IS_NULL(finddb_builder_set(NULL, "evals", "1"), "builder");
    BAD_TEXT(finddb_builder_set(builder, t, "1"), "name");
    BAD_TEXT(finddb_builder_set(builder, "store", t), "value");
    INVALID(finddb_builder_set(builder, "evels", "1"), "unknown setting `evels`");
    INVALID(finddb_builder_set(builder, "store", ""), "empty");
    IS_NULL(finddb_builder_set_solvers(NULL, solvers), "builder");
    IS_NULL(finddb_builder_set_solvers(builder, NULL), "solvers");
    IS_NULL(finddb_open(builder, NULL), "out");
    INVALID(finddb_builder_set(builder, "rotating_buffers", "lots"), "lots");
    IS_NULL(finddb_flush(NULL), "db");
    IS_NULL(finddb_sync(NULL), "db");

    uint64_t bytes;
    IS_NULL(finddb_settings_create(NULL), "out");
    IS_NULL(finddb_settings_set(NULL, "evals", "1"), "settings");
    BAD_TEXT(finddb_settings_set(settings, t, "1"), "name");
    BAD_TEXT(finddb_settings_set(settings, "evals", t), "value");
    INVALID(finddb_settings_set(settings, "find_mode", "sloppy"), "sloppy");
    IS_NULL(finddb_settings_set_benchmarking(NULL, true), "settings");
    IS_NULL(finddb_settings_set_workspace_limit(NULL, 1), "settings");
    IS_NULL(finddb_settings_set_default_workspace(NULL, 1), "settings");
    IS_NULL(finddb_settings_selected_workspace(NULL, &bytes), "settings");
    IS_NULL(finddb_settings_selected_workspace(settings, NULL), "out");
}

static void problems(void) {
    finddb_problem *out = problem;
    BAD_TEXT(finddb_problem_parse(t, &out), "key");
    EXPECT(out == NULL);
    INVALID(finddb_problem_parse("1-2-3", &out), "15 or 17 fields");
    IS_NULL(finddb_problem_parse("a:n=1", NULL), "out");
    BAD_TEXT(finddb_problem_create(t, names, one, 1, &out), "primitive");
    BAD_TEXT(finddb_problem_create("a", &t, one, 1, &out), "names");
    IS_NULL(finddb_problem_create("a", NULL, one, 1, &out), "names");
    IS_NULL(finddb_problem_create("a", names, NULL, 1, &out), "values");
    IS_NULL(finddb_problem_create("a", names, one, 1, NULL), "out");
    INVALID(finddb_problem_create("a", names, one, SIZE_MAX, &out), "cannot be an array");

    finddb_conv conv = {0};
    IS_NULL(finddb_problem_conv(NULL, &out), "conv");
    INVALID(finddb_problem_conv(&conv, &out), "struct_size");
    conv.struct_size = sizeof conv;
    IS_NULL(finddb_problem_conv(&conv, NULL), "out");
    INVALID(finddb_problem_conv(&conv, &out), "spatial_dims");
    finddb_gemm gemm = {.struct_size = sizeof gemm, .m = 1, .n = 1, .k = 1, .data_type = 99};
    IS_NULL(finddb_problem_gemm(NULL, &out), "gemm");
    IS_NULL(finddb_problem_gemm(&gemm, NULL), "out");
    INVALID(finddb_problem_gemm(&gemm, &out), "data_type 99");

    int64_t number;
    OK(finddb_problem_create("a", names, one, 1, &out));
    IS_NULL(finddb_problem_int(NULL, "n", &number), "problem");
    BAD_TEXT(finddb_problem_int(out, t, &number), "name");
    IS_NULL(finddb_problem_int(out, "n", NULL), "out");
    INVALID(finddb_problem_int(problem, "n", &number), "no fields");
    finddb_problem_destroy(out);
    SAME(finddb_problem_key(NULL), "");
}

static void spaces_and_solvers(void) {
    IS_NULL(finddb_space_create(NULL), "out");
    IS_NULL(finddb_space_add_ints(NULL, "A", one, 1), "space");
    BAD_TEXT(finddb_space_add_ints(space, t, one, 1), "name");
    IS_NULL(finddb_space_add_ints(space, "A", NULL, 1), "values");
    IS_NULL(finddb_space_add_words(NULL, "A", names, 1), "space");
    BAD_TEXT(finddb_space_add_words(space, t, names, 1), "name");
    BAD_TEXT(finddb_space_add_words(space, "A", &t, 1), "values");
    IS_NULL(finddb_space_add_words(space, "A", NULL, 1), "values");
    IS_NULL(finddb_space_restrict(NULL, "1"), "space");
    BAD_TEXT(finddb_space_restrict(space, t), "expression");
    INVALID(finddb_space_restrict(space, "MISSING >"), "MISSING >");

    IS_NULL(finddb_solvers_create(NULL), "out");
    IS_NULL(finddb_solvers_add_built_in(NULL), "solvers");
#define SOLVER(...) (&(finddb_solver){.struct_size = sizeof(finddb_solver), __VA_ARGS__})
    IS_NULL(finddb_solvers_add(NULL, SOLVER(.name = "a")), "solvers");
    IS_NULL(finddb_solvers_add(solvers, NULL), "solver");
    BAD_TEXT(finddb_solvers_add(solvers, SOLVER(.name = t)), "name");
    INVALID(finddb_solvers_add(solvers, SOLVER(.name = "a", .version = "\xff")), "UTF-8");
    OK(finddb_solvers_add(solvers, SOLVER(.name = "a")));
    INVALID(finddb_solvers_add(solvers, SOLVER(.name = "a")), "two solvers");
}

static void requests(void) {
    finddb_answer *out;
    uint64_t bytes;
    const float ms[] = {1, -1};
    IS_NULL(finddb_find(NULL, problem, NULL, &out), "db");
    IS_NULL(finddb_find(db, NULL, NULL, &out), "problem");
    IS_NULL(finddb_find(db, problem, NULL, NULL), "out");
    INVALID(finddb_find(db, problem, &(finddb_request){0}, &out), "struct_size");
    IS_NULL(finddb_search(NULL, problem, NULL, &out), "db");
    IS_NULL(finddb_search(db, NULL, NULL, &out), "problem");
    IS_NULL(finddb_search(db, problem, NULL, NULL), "out");
    IS_NULL(finddb_default_workspace(NULL, problem, NULL, &bytes), "db");
    IS_NULL(finddb_default_workspace(db, NULL, NULL, &bytes), "problem");
    IS_NULL(finddb_default_workspace(db, problem, NULL, NULL), "out");

    finddb_request own = {.struct_size = sizeof own, .solvers = solvers};
    IS_NULL(finddb_record(NULL, problem, &own, "a", "", ms, 1, true), "db");
    IS_NULL(finddb_record(db, NULL, &own, "a", "", ms, 1, true), "problem");
    BAD_TEXT(finddb_record(db, problem, &own, t, "", ms, 1, true), "solver");
    BAD_TEXT(finddb_record(db, problem, &own, "a", t, ms, 1, true), "config");
    IS_NULL(finddb_record(db, problem, &own, "a", "", NULL, 1, true), "milliseconds");
    INVALID(finddb_record(db, problem, &own, "a", "", ms, 2, true), "above zero");
    INVALID(finddb_record(db, problem, &own, "b", "", ms, 1, true), "unknown solver");
    INVALID(finddb_find(db, problem, &own, &out), "no `run` or `time`");
}

static void answers(void) {
    SAME(finddb_answer_solver(NULL), "");
    SAME(finddb_answer_source(NULL), "");
    SAME(finddb_config_text(finddb_answer_config(NULL)), "");
    EXPECT(!finddb_answer_objective(NULL));
    EXPECT(!finddb_answer_time_ms(NULL) && !finddb_answer_workspace(NULL));
    EXPECT(!finddb_answer_checked(NULL) && !finddb_answer_provisional(NULL));
    EXPECT(!finddb_answer_measured(NULL) && !finddb_answer_ranking(NULL, 0));

    const finddb_config *config = finddb_answer_config(answer);
    int64_t number;
    const char *word;
    IS_NULL(finddb_config_int(NULL, "A", &number), "config");
    BAD_TEXT(finddb_config_int(config, t, &number), "name");
    IS_NULL(finddb_config_int(config, "A", NULL), "out");
    IS_NULL(finddb_config_word(NULL, "A", &word), "config");
    BAD_TEXT(finddb_config_word(config, t, &word), "name");
    IS_NULL(finddb_config_word(config, "A", NULL), "out");
    INVALID(finddb_config_word(config, "MISSING", &word), "MISSING");
}

static void plans(void) {
    finddb_plan *out;
    IS_NULL(finddb_plan_create(NULL, problem, answer, &out), "db");
    IS_NULL(finddb_plan_create(db, NULL, answer, &out), "problem");
    IS_NULL(finddb_plan_create(db, problem, NULL, &out), "answer");
    IS_NULL(finddb_plan_create(db, problem, answer, NULL), "out");
    EXPECT(finddb_plan_buffer_bytes(NULL, 0) == 0);

    float a[4], b[4], c[4];
    finddb_buffer none = {0}, buffers[] = {{a, sizeof a}, {b, sizeof b}, {NULL, sizeof c}};
    IS_NULL(finddb_plan_run(NULL, buffers, 3, none, NULL), "plan");
    IS_NULL(finddb_plan_run(plan, NULL, 3, none, NULL), "buffers");
    INVALID(finddb_plan_run(plan, buffers, 2, none, NULL), "takes 3 buffers");
    INVALID(finddb_plan_run(plan, buffers, 3, none, NULL), "buffer 2 has 0 bytes");
    buffers[2] = (finddb_buffer){c, 15};
    INVALID(finddb_plan_run(plan, buffers, 3, none, NULL), "needs 16");
    buffers[2] = buffers[0];
    INVALID(finddb_plan_run(plan, buffers, 3, none, NULL), "overlaps buffer 0");
}

static void destroy_all(void) {
    finddb_plan_destroy(plan);
    finddb_answer_destroy(answer);
    finddb_problem_destroy(problem);
    finddb_close(db);
    finddb_builder_destroy(builder);
    finddb_solvers_destroy(solvers);
    finddb_space_destroy(space);
    finddb_settings_destroy(settings);
}

int main(void) {
    destroy_all(); // Every handle is NULL here.
    finddb_on_warning(NULL, NULL);
    EXPECT(finddb_fail(FINDDB_FAILED, NULL) == FINDDB_FAILED);
    EXPECT(finddb_fail(FINDDB_FAILED, "\xff") == FINDDB_FAILED);

    finddb_gemm gemm = {.struct_size = sizeof gemm, .m = 2, .n = 2, .k = 2, .alpha = 1};
    OK(finddb_builder_create(&builder));
    OK(finddb_builder_set(builder, "in_memory", "1"));
    OK(finddb_builder_set(builder, "device", "cpu"));
    OK(finddb_open(builder, &db));
    OK(finddb_solvers_create(&solvers));
    OK(finddb_space_create(&space));
    OK(finddb_settings_create(&settings));
    OK(finddb_problem_gemm(&gemm, &problem));
    OK(finddb_find(db, problem, NULL, &answer));
    OK(finddb_plan_create(db, problem, answer, &plan));

    handles();
    problems();
    spaces_and_solvers();
    requests();
    answers();
    plans();
    destroy_all();
}
