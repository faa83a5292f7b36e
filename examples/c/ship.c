// Serves requests without measuring, tunes what they missed, and replays strictly from a pack.
// Usage: ship USER_STORE PACK
#include <finddb.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 1 << 16 };
static int values[LONGEST];
static volatile long total;

static int sum(void *user_data, const finddb_problem *problem, const finddb_config *config) {
    int64_t n, chunk;
    if (finddb_problem_int(problem, "n", &n) || finddb_config_int(config, "CHUNK", &chunk))
        return finddb_fail(FINDDB_ABORT, finddb_last_error());
    if (n > LONGEST) return finddb_fail(FINDDB_FAILED_LIMIT, "n is too large");
    total = 0;
    for (int64_t start = 0; start < n; start += chunk) {
        long part = 0;
        for (int64_t at = start; at < start + chunk && at < n; at++) part += values[at];
        total += part;
    }
    return FINDDB_DONE;
}

static void must(finddb_status status) {
    if (status == FINDDB_OK) return;
    fprintf(stderr, "%s\n", finddb_last_error());
    exit(1);
}

static void serve(const char *stage, const finddb_builder *builder) {
    finddb_db *db;
    must(finddb_open(builder, &db));
    for (int64_t n = 1024; n <= 4096; n *= 4) {
        finddb_problem *problem;
        finddb_answer *answer;
        must(finddb_problem_create("sum", (const char *[]){"n"}, &n, 1, &problem));
        must(finddb_find(db, problem, NULL, &answer));
        printf("%s: %s with %s (%s)\n", stage, finddb_problem_key(problem),
               finddb_config_text(finddb_answer_config(answer)), finddb_answer_source(answer));
        finddb_answer_destroy(answer);
        finddb_problem_destroy(problem);
    }
    must(finddb_flush(db));
    finddb_close(db);
}

static void tune(const finddb_builder *builder, const finddb_results *misses) {
    finddb_db *db;
    must(finddb_open(builder, &db));
    for (size_t at = 0; at < finddb_results_count(misses); at++) {
        const char *key;
        finddb_problem *problem;
        finddb_answer *answer;
        must(finddb_results_text(misses, at, "problem", &key));
        must(finddb_problem_parse(key, &problem));
        must(finddb_search(db, problem, NULL, &answer));
        printf("tuned: %s, %zu configs tried\n", key, finddb_answer_measured(answer));
        finddb_answer_destroy(answer);
        finddb_problem_destroy(problem);
    }
    must(finddb_flush(db));
    finddb_close(db);
}

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: ship USER_STORE PACK\n", stderr), 2;

    finddb_space *space;
    finddb_solvers *solvers;
    finddb_builder *builder;
    must(finddb_space_create(&space));
    must(finddb_space_add_ints(space, "CHUNK", (int64_t[]){1, 16, 256}, 3));
    finddb_solver chunked = {.struct_size = sizeof chunked, .name = "chunked", .version = "1",
                             .space = space, .run = sum};
    must(finddb_solvers_create(&solvers));
    must(finddb_solvers_add(solvers, &chunked));
    must(finddb_builder_create(&builder));
    must(finddb_builder_set_solvers(builder, solvers));
    must(finddb_builder_set(builder, "db", argv[1]));

    must(finddb_builder_set(builder, "find_mode", "fast"));
    serve("before", builder);

    finddb_store *store;
    finddb_results *misses, *pack;
    must(finddb_store_open(builder, &store));
    must(finddb_store_misses(store, NULL, &misses));
    must(finddb_builder_set(builder, "find_mode", "normal"));
    must(finddb_builder_set(builder, "total_time_limit", "60s"));
    tune(builder, misses);

    uint64_t problems;
    finddb_pack_options options = {.struct_size = sizeof options, .force = 1};
    must(finddb_store_pack(store, argv[2], &options, &pack));
    must(finddb_results_number(pack, 0, "problems", &problems));
    printf("packed: %" PRIu64 " problems\n", problems);

    must(finddb_builder_set(builder, "in_memory", "1"));
    must(finddb_builder_set(builder, "system_store", argv[2]));
    must(finddb_builder_set(builder, "strict", "1"));
    serve("after", builder);

    finddb_results_destroy(pack);
    finddb_results_destroy(misses);
    finddb_store_close(store);
    finddb_builder_destroy(builder);
    finddb_solvers_destroy(solvers);
    finddb_space_destroy(space);
}
