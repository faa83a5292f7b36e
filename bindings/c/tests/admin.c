// A host maintains its stores. The test writes its files in the working directory.
#include "expect.h"

static finddb_solvers *solvers;
static finddb_problem *problem;
static finddb_results *results;

static int time_is_size(void *data, const finddb_problem *problem, const finddb_config *config,
                        double *ms) {
    int64_t size;
    OK(finddb_config_int(config, "SIZE", &size));
    *ms = size;
    return FINDDB_DONE;
}

// Returns a builder with the test's solvers, the given user store, and one more option.
static finddb_builder *builder_with(const char *file, const char *name, const char *value) {
    finddb_builder *builder;
    OK(finddb_builder_create(&builder));
    OK(finddb_builder_set_solvers(builder, solvers));
    OK(finddb_builder_set(builder, "db", file));
    OK(finddb_builder_set(builder, name, value));
    return builder;
}

static finddb_store *store_at(const char *file) {
    finddb_builder *builder = builder_with(file, "device", "cpu");
    finddb_store *store;
    OK(finddb_store_open(builder, &store));
    finddb_builder_destroy(builder);
    return store;
}

// Asks a new handle, and destroys the builder.
static void expect_answer(finddb_builder *builder, const char *config, const char *source) {
    finddb_db *db;
    finddb_answer *answer;
    OK(finddb_open(builder, &db));
    OK(finddb_find(db, problem, NULL, &answer));
    SAME(finddb_config_text(finddb_answer_config(answer)), config);
    SAME(finddb_answer_source(answer), source);
    finddb_answer_destroy(answer);
    finddb_close(db);
    finddb_builder_destroy(builder);
}

static finddb_results **fresh(void) {
    finddb_results_destroy(results);
    results = NULL;
    return &results;
}

static const char *text(const char *name) {
    const char *value;
    OK(finddb_results_text(results, 0, name, &value));
    return value;
}

static uint64_t number(const char *name) {
    uint64_t value;
    OK(finddb_results_number(results, 0, name, &value));
    return value;
}

static void write_file(const char *path, const char *mode, long at, const void *bytes, size_t size) {
    FILE *file = fopen(path, mode);
    EXPECT(file && !fseek(file, at, SEEK_SET) && fwrite(bytes, 1, size, file) == size);
    fclose(file);
}

static void a_miss_is_listed_until_it_is_tuned(finddb_store *store) {
    expect_answer(builder_with("host.db", "find_mode", "fast"), "SIZE=3", "default");
    OK(finddb_store_misses(store, NULL, fresh()));
    EXPECT(finddb_results_count(results) == 1 && number("count") == 1 && !number("answered"));
    SAME(text("problem"), "a:n=1");
    EXPECT(strstr(finddb_results_json(results, 0), "\"problem\":\"a:n=1\""));
    EXPECT(!finddb_results_json(results, 1));

    expect_answer(builder_with("host.db", "benchmarking", "1"), "SIZE=1", "measured");
    finddb_filter filter = {.struct_size = sizeof filter, .operation = "a", .device = "cpu"};
    OK(finddb_store_misses(store, &filter, fresh()));
    EXPECT(number("answered"));
    filter.matching = "n=2";
    OK(finddb_store_misses(store, &filter, fresh()));
    EXPECT(finddb_results_count(results) == 0);
}

static void a_ban_is_heeded_explained_and_lifted(finddb_store *store) {
    finddb_rule_scope scope = {.struct_size = sizeof scope, .solver = "sized", .config = "SIZE=1",
                               .problem = problem};
    OK(finddb_store_ban(store, &scope, "it drifts", fresh()));
    SAME(text("reason"), "it drifts");
    EXPECT(text("device") == NULL);
    expect_answer(builder_with("host.db", "strict", "1"), "SIZE=2", "user");
    OK(finddb_store_explain(store, problem, fresh()));
    SAME(text("config"), "SIZE=2");
    EXPECT(strstr(text("passed_over"), "\"cause\":\"ban\""));

    scope.problem = NULL;
    INVALID(finddb_store_unban(store, &scope, false, NULL), "no such ban");
    OK(finddb_store_unban(store, &scope, true, NULL));
    expect_answer(builder_with("host.db", "strict", "1"), "SIZE=1", "user");
}

static void rows_are_packed_merged_and_imported(finddb_store *store) {
    OK(finddb_store_pack(store, "host-pack.db", NULL, fresh()));
    uint64_t packed = number("measurements");
    EXPECT(packed >= 3);
    FAILS(finddb_store_pack(store, "host-pack.db", NULL, NULL), FINDDB_ERROR_STORE, "it exists");
    expect_answer(builder_with("empty.db", "system_db", "host-pack.db"), "SIZE=1", "system");

    finddb_store *other = store_at("other.db");
    // No store knows the solver yet, so its name can only come from the host's own set.
    finddb_rule_scope scope = {.struct_size = sizeof scope, .solver = "sized"};
    OK(finddb_store_ban(other, &scope, NULL, NULL));
    OK(finddb_store_merge(other, (const char *[]){"host-pack.db"}, 1, fresh()));
    EXPECT(number("measurements") == packed);

    const char line[] = "GemmTunableOp_float_NN,nn_8_16_32,Gemm_Rocblas_7,0.5\n";
    write_file("tuned.csv", "w", 0, line, strlen(line));
    finddb_import_options options = {.struct_size = sizeof options, .format = "tunableop",
                                     .device = "gfx942"};
    OK(finddb_store_import(other, (const char *[]){"tuned.csv"}, 1, &options, fresh()));
    EXPECT(number("added") == 1 && strstr(text("devices"), "gfx942"));
    options.format = "xml";
    INVALID(finddb_store_import(other, (const char *[]){"tuned.csv"}, 1, &options, NULL), "`xml`");
    finddb_store_close(other);
}

static void a_store_error_has_a_kind(finddb_store *store) {
    const char *files[] = {"absent.db"};
    FAILS(finddb_store_merge(store, files, 1, fresh()), FINDDB_ERROR_STORE, "absent.db");
    EXPECT(finddb_last_store_error() == FINDDB_STORE_NOT_FOUND && !results);

    // SQLite keeps the format's number at byte 60, and the first table's page from byte 100.
    files[0] = "other.db";
    write_file("other.db", "r+", 60, "\0\0\3\0", 4);
    FAILS(finddb_store_merge(store, files, 1, NULL), FINDDB_ERROR_STORE, "other.db");
    EXPECT(finddb_last_store_error() == FINDDB_STORE_NEWER_FORMAT);
    write_file("other.db", "r+", 60, "\0\0\0\1", 4);
    write_file("other.db", "r+", 100, "not a page", 10);
    FAILS(finddb_store_merge(store, files, 1, NULL), FINDDB_ERROR_STORE, "other.db");
    EXPECT(finddb_last_store_error() == FINDDB_STORE_DAMAGED);

    INVALID(finddb_store_merge(NULL, files, 1, NULL), "`store` is null");
    EXPECT(finddb_last_store_error() == FINDDB_STORE_NONE);
}

static void bad_input_is_named(finddb_store *store) {
    uint64_t value;
    finddb_rule_scope scope = {.struct_size = sizeof scope};
    INVALID(finddb_store_open(NULL, NULL), "`out` is null");
    INVALID(finddb_store_ban(store, NULL, NULL, NULL), "`scope` is null");
    INVALID(finddb_store_ban(store, &scope, NULL, NULL), "`solver` is null");
    INVALID(finddb_store_ban(store, &scope, "\xff", NULL), "`reason` is not UTF-8");
    INVALID(finddb_store_import(store, NULL, 1, NULL, NULL), "`files` is null");
    INVALID(finddb_store_pack(store, NULL, NULL, NULL), "`file` is null");
    INVALID(finddb_store_misses(store, &(finddb_filter){0}, NULL), "struct_size");
    INVALID(finddb_store_explain(store, NULL, NULL), "`problem` is null");
    OK(finddb_store_explain(store, problem, fresh()));
    INVALID(finddb_results_number(NULL, 0, "workspace", &value), "`results` is null");
    INVALID(finddb_results_number(results, 1, "workspace", &value), "no record 1");
    INVALID(finddb_results_number(results, 0, "colour", &value), "no field `colour`");
    INVALID(finddb_results_number(results, 0, "solver", &value), "not a whole number");
}

static void options_take_the_names_of_their_variables(void) {
    finddb_builder *builder = builder_with("host.db", "rotating", "1048576");
    OK(finddb_builder_set(builder, "tolerance", "0.001,0.01"));
    INVALID(finddb_builder_set(builder, "rotating", "much"), "`much`");
    INVALID(finddb_builder_set(builder, "tolerance", "loose"), "`loose`");
    expect_answer(builder, "SIZE=1", "user");
}

static void coverage_and_stale_take_bad_input(void) {
    finddb_store *store = store_at("coverage.db");
    const finddb_problem *none = NULL, *one = problem;
    INVALID(finddb_store_coverage(store, &none, 1, NULL, fresh()), "`problems` is null");
    INVALID(finddb_store_stale(NULL, NULL, NULL, fresh()), "`store` is null");
    OK(finddb_store_coverage(store, &one, 1, NULL, fresh()));
    SAME(text("status"), "missing");
    finddb_store_close(store);
}

int main(void) {
    finddb_space *space;
    OK(finddb_space_create(&space));
    OK(finddb_space_add_ints(space, "SIZE", (int64_t[]){3, 1, 2}, 3));
    finddb_solver sized = {.struct_size = sizeof sized, .name = "sized", .space = space,
                           .time = time_is_size};
    OK(finddb_solvers_create(&solvers));
    OK(finddb_solvers_add(solvers, &sized));
    OK(finddb_problem_parse("a:n=1", &problem));
    finddb_store *store = store_at("host.db");

    a_miss_is_listed_until_it_is_tuned(store);
    a_ban_is_heeded_explained_and_lifted(store);
    rows_are_packed_merged_and_imported(store);
    a_store_error_has_a_kind(store);
    bad_input_is_named(store);
    coverage_and_stale_take_bad_input();
    options_take_the_names_of_their_variables();

    finddb_results_destroy(results);
    finddb_store_close(store);
    finddb_problem_destroy(problem);
    finddb_solvers_destroy(solvers);
    finddb_space_destroy(space);
}
