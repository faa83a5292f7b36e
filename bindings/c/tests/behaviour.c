// Tests callbacks, recorded times, built-in winners and struct versioning, as a host sees them.
#include "expect.h"

static finddb_db *db;
static finddb_solvers *solvers;
static finddb_request request = {.struct_size = sizeof request};

// The callback returns this outcome for SIZE=1, the config that would otherwise win.
static int outcome_of_smallest;

static int time_is_size(void *data, const finddb_problem *problem, const finddb_config *config,
                        double *ms) {
    int64_t size;
    OK(finddb_config_int(config, "SIZE", &size));
    *ms = size;
    return size == 1 ? finddb_fail(outcome_of_smallest, "the host's reason") : FINDDB_DONE;
}

static int needs_more_when_smaller(void *data, const finddb_problem *problem,
                                   const finddb_config *config, uint64_t *bytes) {
    int64_t size, n;
    OK(finddb_config_int(config, "SIZE", &size));
    OK(finddb_problem_int(problem, "n", &n));
    *bytes = 100 / size;
    return n == 13 ? FINDDB_FAILED : FINDDB_DONE;
}

static bool n_is_positive(void *data, const finddb_problem *problem) {
    int64_t n;
    return finddb_problem_int(problem, "n", &n) == FINDDB_OK && n > 0;
}

static finddb_status search(const char *key, finddb_answer **answer) {
    finddb_problem *problem;
    OK(finddb_problem_parse(key, &problem));
    finddb_status status = finddb_search(db, problem, &request, answer);
    finddb_problem_destroy(problem);
    return status;
}

static bool wins(const char *key, const char *config) {
    finddb_answer *answer;
    OK(search(key, &answer));
    bool is_so = strcmp(finddb_config_text(finddb_answer_config(answer)), config) == 0;
    finddb_answer_destroy(answer);
    return is_so;
}

static void an_answer_tells_all(void) {
    finddb_answer *answer;
    const char *word;
    OK(search("a:n=1", &answer));
    SAME(finddb_answer_solver(answer), "sized");
    SAME(finddb_answer_source(answer), "measured");
    SAME(finddb_answer_ranking(answer, 0), "sized");
    OK(finddb_config_word(finddb_answer_config(answer), "ORDER", &word));
    SAME(word, "rows");
    EXPECT(finddb_answer_time_ms(answer) == 1 && finddb_answer_workspace(answer) == 100);
    EXPECT(finddb_answer_measured(answer) == 3 && !finddb_answer_ranking(answer, 1));
    EXPECT(!finddb_answer_checked(answer) && !finddb_answer_provisional(answer));
    finddb_answer_destroy(answer);
}

static void a_failing_callback_costs_its_config_or_the_call(void) {
    finddb_answer *answer;
    outcome_of_smallest = -22;
    EXPECT(wins("a:n=2", "SIZE=2,ORDER=rows"));
    outcome_of_smallest = FINDDB_FAILED_WRONG;
    EXPECT(wins("b:n=3", "SIZE=2,ORDER=rows"));
    outcome_of_smallest = FINDDB_ABORT;
    FAILS(search("c:n=4", &answer), FINDDB_ERROR_CALLBACK, "the host's reason");
    EXPECT(answer == NULL);
    outcome_of_smallest = FINDDB_DONE;
    EXPECT(wins("c:n=4", "SIZE=1,ORDER=rows"));
    EXPECT(wins("b:n=3", "SIZE=2,ORDER=rows"));
    FAILS(search("a:n=13", &answer), FINDDB_ERROR_CALLBACK, "returned 1");
    FAILS(search("a:n=0", &answer), FINDDB_ERROR_NO_ANSWER, "a:n=0");
}

static void a_limit_filters_a_stored_answer(void) {
    finddb_settings *settings;
    OK(finddb_settings_create(&settings));
    OK(finddb_settings_set_workspace_limit(settings, 99));
    request.settings = settings;
    EXPECT(wins("a:n=1", "SIZE=2,ORDER=rows"));
    request.settings = NULL;
    finddb_settings_destroy(settings);
}

static bool never(void *asked) { return !++*(int *)asked; }

static void a_search_that_is_stopped_goes_on_later(void) {
    finddb_answer *answer;
    int asked = 0;
    request.keep_going = never;
    request.user_data = &asked;
    OK(search("d:n=5", &answer));
    EXPECT(asked == 1 && finddb_answer_provisional(answer));
    finddb_answer_destroy(answer);
    request.keep_going = NULL;
    OK(search("d:n=5", &answer));
    EXPECT(finddb_answer_measured(answer) == 2 && !finddb_answer_provisional(answer));
    finddb_answer_destroy(answer);
}

static void recorded_times_answer(void) {
    finddb_problem *problem;
    finddb_answer *answer;
    const float slow[] = {9, 9, 9}, fast[] = {7, 7, 7};
    OK(finddb_problem_parse("e:n=6", &problem));
    OK(finddb_record(db, problem, &request, "sized", "SIZE=1,ORDER=rows", slow, 3, true));
    OK(finddb_record(db, problem, &request, "sized", "ORDER=rows,SIZE=4", fast, 3, true));
    INVALID(finddb_record(db, problem, &request, "sized", "SIZE=3", fast, 3, true), "no config");
    OK(finddb_find(db, problem, &request, &answer));
    SAME(finddb_config_text(finddb_answer_config(answer)), "SIZE=4,ORDER=rows");
    EXPECT(finddb_answer_time_ms(answer) == 7 && finddb_answer_checked(answer));
    EXPECT(finddb_answer_measured(answer) == 0);
    finddb_answer_destroy(answer);
    finddb_problem_destroy(problem);
}

static void a_built_in_gemm_runs_from_a_later_header(void) {
    struct {
        finddb_gemm known;
        uint64_t later;
    } gemm = {{.struct_size = sizeof gemm, .m = 2, .n = 1, .k = 2, .alpha = 2, .beta = 1}, 1};
    finddb_problem *problem;
    finddb_answer *answer;
    finddb_plan *plan;
    INVALID(finddb_problem_gemm(&gemm.known, &problem), "a later finddb");
    gemm.later = 0;
    OK(finddb_problem_gemm(&gemm.known, &problem));
    OK(finddb_find(db, problem, NULL, &answer));
    OK(finddb_plan_create(db, problem, answer, &plan));
    EXPECT(finddb_plan_buffer_bytes(plan, 0) == 16 && finddb_plan_buffer_bytes(plan, 3) == 0);

    float a[] = {1, 2, 3, 4}, b[] = {10, 100}, c[] = {5, 6};
    finddb_buffer buffers[] = {{a, sizeof a}, {b, sizeof b}, {c, sizeof c}};
    size_t bytes = finddb_answer_workspace(answer);
    finddb_buffer workspace = {malloc(bytes), bytes};
    OK(finddb_plan_run(plan, buffers, 3, workspace, NULL));
    EXPECT(c[0] == 625 && c[1] == 846);
    free(workspace.data);
    finddb_plan_destroy(plan);
    finddb_answer_destroy(answer);
    finddb_problem_destroy(problem);
}

static void count(void *warnings, const char *message) { ++*(int *)warnings; }

static void a_store_that_cannot_be_written_warns_and_still_answers(void) {
    finddb_builder *builder;
    int warnings = 0;
    finddb_on_warning(count, &warnings);
    OK(finddb_builder_create(&builder));
    OK(finddb_builder_set(builder, "store", "/dev/null/user.db"));
    OK(finddb_open(builder, &db));
    EXPECT(wins("a:n=1", "SIZE=1,ORDER=rows") && warnings > 0);
    FAILS(finddb_flush(db), FINDDB_ERROR_STORE, "/dev/null/user.db");
    finddb_close(db);
    finddb_on_warning(NULL, NULL);
    finddb_builder_destroy(builder);
}

int main(void) {
    finddb_space *space;
    OK(finddb_space_create(&space));
    OK(finddb_space_add_ints(space, "SIZE", (int64_t[]){4, 3, 2, 1}, 4));
    OK(finddb_space_add_words(space, "ORDER", (const char *[]){"rows"}, 1));
    OK(finddb_space_restrict(space, "SIZE != 3 or n < 0"));
    finddb_solver sized = {.struct_size = sizeof sized, .name = "sized", .space = space,
                           .applies = n_is_positive, .workspace = needs_more_when_smaller,
                           .time = time_is_size};
    OK(finddb_solvers_create(&solvers));
    OK(finddb_solvers_add(solvers, &sized));
    finddb_space_destroy(space);
    request.solvers = solvers;
    OK(finddb_open(NULL, &db));
    EXPECT(strchr(finddb_version(), '.'));

    an_answer_tells_all();
    a_failing_callback_costs_its_config_or_the_call();
    a_limit_filters_a_stored_answer();
    a_search_that_is_stopped_goes_on_later();
    recorded_times_answer();
    a_built_in_gemm_runs_from_a_later_header();
    OK(finddb_flush(db));
    finddb_close(db);
    a_store_that_cannot_be_written_warns_and_still_answers();
    finddb_solvers_destroy(solvers);
}
