// Tests configs that depend on the problem, opaque configs and runners-up. The test writes its
// files in the working directory.
#include "expect.h"

#define SOLVER(...) (&(finddb_solver){.struct_size = sizeof(finddb_solver), __VA_ARGS__})

static finddb_builder *builder;
static finddb_db *db;
static finddb_answer *answer;
static const char *preferred = "";
static int releases;

static int64_t tile_of(const finddb_config *config) {
    int64_t tile;
    OK(finddb_config_int(config, "TILE", &tile));
    return tile;
}

static bool divides(void *data, const finddb_problem *problem, const finddb_config *config) {
    finddb_gemm gemm = {.struct_size = sizeof gemm};
    OK(finddb_problem_get_gemm(problem, 0, &gemm));
    return gemm.m % tile_of(config) == 0;
}

static int larger_is_faster(void *data, const finddb_problem *problem, const finddb_config *config,
                            double *ms) {
    EXPECT(divides(data, problem, config));
    *ms = 128.0 / tile_of(config);
    return FINDDB_DONE;
}

static int needs_a_tile(void *data, const finddb_problem *problem, const finddb_config *config,
                        uint64_t *bytes) {
    *bytes = tile_of(config);
    return FINDDB_DONE;
}

static int prefer(void *data, const finddb_problem *problem, char *text, size_t size) {
    snprintf(text, size, "%s", preferred);
    return FINDDB_DONE;
}

static int longer_is_slower(void *data, const finddb_problem *problem, const finddb_config *config,
                            double *ms) {
    *ms = 100 + strlen(finddb_config_text(config));
    return FINDDB_DONE;
}

static void release(void *data) { releases++; }

static void reopen(const finddb_solvers *solvers, const char *mode) {
    finddb_close(db);
    OK(finddb_builder_set_solvers(builder, solvers));
    OK(finddb_builder_set(builder, "find_mode", mode));
    OK(finddb_open(builder, &db));
}

static finddb_status ask(__typeof__(finddb_find) how, const char *key) {
    finddb_problem *problem;
    OK(finddb_problem_parse(key, &problem));
    finddb_answer_destroy(answer);
    finddb_status status = how(db, problem, NULL, &answer);
    finddb_problem_destroy(problem);
    return status;
}

static void expect_config(__typeof__(finddb_find) how, const char *key, const char *config) {
    OK(ask(how, key));
    SAME(finddb_config_text(finddb_answer_config(answer)), config);
}

static void only_valid_configs_are_timed_or_predicted(void) {
    finddb_space *tiles, *texts;
    finddb_solvers *solvers;
    OK(finddb_space_create(&tiles));
    OK(finddb_space_add_ints(tiles, "TILE", (int64_t[]){64, 128, 8, 4}, 4));
    OK(finddb_space_create_opaque((const char *[]){"64,16,4", "b=1,a=2,c=3", "1,1"}, 3, &texts));
    INVALID(finddb_space_add_ints(texts, "TILE", (int64_t[]){1}, 1), "opaque");
    OK(finddb_solvers_create(&solvers));
    finddb_solver *tiled =
        SOLVER(.name = "tiled", .space = tiles, .valid = divides, .default_config = prefer,
               .time = larger_is_faster, .workspace = needs_a_tile, .release = release);
    OK(finddb_solvers_add(solvers, tiled));
    INVALID(finddb_solvers_add(solvers, tiled), "two solvers");
    OK(finddb_solvers_add(solvers,
                          SOLVER(.name = "slow", .space = texts, .time = longer_is_slower)));

    reopen(solvers, "hybrid");
    preferred = "TILE=4";
    expect_config(finddb_find, "gemm-NN-512x8x8-FP32", "TILE=4");
    preferred = "TILE=128";
    expect_config(finddb_find, "gemm-NN-24x8x8-FP32", "TILE=8");
    expect_config(finddb_find, "gemm-NN-7x8x8-FP32", "64,16,4");
    preferred = "128";
    EXPECT(ask(finddb_find, "gemm-NN-256x8x8-FP32") == FINDDB_ERROR_CALLBACK);
    preferred = "TILE=5";
    INVALID(ask(finddb_find, "gemm-NN-256x8x8-FP32"), "not among its values");
    preferred = "";

    expect_config(finddb_search, "gemm-NN-1024x8x8-FP32", "TILE=128");
    const finddb_answer *second = finddb_answer_runner_up(answer);
    SAME(finddb_answer_solver(second), "slow");
    SAME(finddb_config_text(finddb_answer_config(second)), "1,1");
    EXPECT(finddb_answer_time_ms(answer) == 1 && finddb_answer_workspace(answer) == 128);
    EXPECT(finddb_answer_time_ms(second) == 103 && finddb_answer_workspace(second) == 0);
    EXPECT(!finddb_answer_runner_up(second) && !finddb_answer_runner_up(NULL));

    reopen(solvers, "fast");
    expect_config(finddb_find, "gemm-NN-1000x8x8-FP32", "TILE=8");
    SAME(finddb_answer_source(answer), "predicted");
    finddb_config *kept;
    OK(finddb_config_copy(finddb_answer_config(answer), &kept));
    expect_config(finddb_find, "gemm-NN-1024x8x8-FP32", "TILE=128");
    SAME(finddb_config_text(kept), "TILE=8");
    finddb_config_destroy(kept);
    finddb_solvers_destroy(solvers);
    finddb_space_destroy(tiles);
    finddb_space_destroy(texts);
    EXPECT(releases == 0);
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0 && !fclose(file));
}

static void a_solver_of_miopen_gets_its_imported_config(void) {
#define KEY(batch) "64-56-56-1x1-64-56-56-" batch "-0x0-1x1-1x1-0-NCHW-FP32-F"
    const char *files[] = {"gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt"};
    write_file(files[0], KEY("32") "=ConvAsm1x1U:0.25,0,miopenConvolutionFwdAlgoDirect\n");
    write_file(files[1], KEY("32") "=ConvAsm1x1U:1,16,1,64,2,1,1,4\n");
    finddb_store *store;
    finddb_solvers *solvers;
    OK(finddb_store_open(builder, &store));
    OK(finddb_store_import(store, files, 2, NULL, NULL));
    finddb_store_close(store);
    OK(finddb_solvers_create(&solvers));
    OK(finddb_solvers_add(solvers, SOLVER(.name = "ConvAsm1x1U")));
    OK(finddb_builder_set(builder, "device", "gfx90a68"));
    reopen(solvers, "fast");
    expect_config(finddb_find, KEY("32"), "1,16,1,64,2,1,1,4");
    EXPECT(finddb_answer_time_ms(answer) == 0.25);
    // Without `valid`, nothing says that the config suits another problem.
    expect_config(finddb_find, KEY("48"), "");
    finddb_solvers_destroy(solvers);
}

static void a_tuned_range_answers_each_size_with_a_config_that_is_valid_there(void) {
    finddb_space *tiles;
    finddb_solvers *solvers;
    OK(finddb_space_create(&tiles));
    OK(finddb_space_add_ints(tiles, "TILE", (int64_t[]){1, 8}, 2));
    OK(finddb_solvers_create(&solvers));
    OK(finddb_solvers_add(solvers, SOLVER(.name = "ranged", .space = tiles, .valid = divides,
                                          .time = larger_is_faster)));
    OK(finddb_builder_set(builder, "device", "cpu"));
    INVALID(finddb_builder_set(builder, "range", "m=256"), "not a range");
    OK(finddb_builder_set(builder, "range", "m=1..256"));
    reopen(solvers, "hybrid");
    expect_config(finddb_search, "gemm-NN-100x4x4-FP32", "TILE=1");
    EXPECT(finddb_answer_measured(answer) > 2);

    reopen(solvers, "hybrid");
    for (int m = 1; m <= 256; m++) {
        char key[64];
        snprintf(key, sizeof key, "gemm-NN-%dx4x4-FP32", m);
        expect_config(finddb_find, key, m % 8 ? "TILE=1" : "TILE=8");
        EXPECT(finddb_answer_measured(answer) == 0);
    }

    finddb_problem *problem;
    finddb_results *parts;
    OK(finddb_problem_parse("gemm-NN-9x4x4-FP32", &problem));
    OK(finddb_boundaries(db, problem, NULL, &parts));
    EXPECT(finddb_results_count(parts) > 0);
    EXPECT(strstr(finddb_results_json(parts, 0), "\"from\":1,"));
    EXPECT(strstr(finddb_results_json(parts, 0), "\"solver\":\"ranged\",\"config\":\"TILE=1\""));
    EXPECT(strstr(finddb_results_json(parts, finddb_results_count(parts) - 1), "\"to\":256,"));
    finddb_results_destroy(parts);
    finddb_problem_destroy(problem);
    finddb_space_destroy(tiles);
    finddb_solvers_destroy(solvers);
}

int main(void) {
    OK(finddb_builder_create(&builder));
    OK(finddb_builder_set(builder, "await_training", "1"));
    only_valid_configs_are_timed_or_predicted();
    a_solver_of_miopen_gets_its_imported_config();
    a_tuned_range_answers_each_size_with_a_config_that_is_valid_there();
    EXPECT(releases == 1);
    finddb_answer_destroy(answer);
    finddb_close(db);
    finddb_builder_destroy(builder);
}
