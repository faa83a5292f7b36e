// Tunes the tile of a matrix transpose. Run it twice: the second run measures nothing.
#include <finddb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 512 };
static float in[N][N], out[N][N];

static int run(void *user_data, const finddb_problem *problem, const finddb_config *config) {
    int64_t tile;
    if (finddb_config_int(config, "TILE", &tile)) return finddb_fail(FINDDB_ABORT, "no TILE");
    for (int top = 0; top < N; top += tile)
        for (int left = 0; left < N; left += tile)
            for (int i = top; i < top + tile; i++)
                for (int j = left; j < left + tile; j++) out[j][i] = in[i][j];
    return FINDDB_DONE;
}

static int check(void *user_data, const finddb_problem *problem, const finddb_config *config) {
    memset(out, 0xff, sizeof out);
    int outcome = run(user_data, problem, config);
    for (int at = 0; outcome == FINDDB_DONE && at < N * N; at++)
        if (out[at % N][at / N] != in[at / N][at % N]) outcome = FINDDB_FAILED_WRONG;
    return outcome;
}

static void must(finddb_status status) {
    if (status == FINDDB_OK) return;
    fprintf(stderr, "%s\n", finddb_last_error());
    exit(1);
}

int main(void) {
    for (int at = 0; at < N * N; at++) in[at / N][at % N] = at;

    finddb_space *space;
    must(finddb_space_create(&space));
    must(finddb_space_add_ints(space, "TILE", (int64_t[]){4, 8, 16, 32, 64}, 5));
    finddb_solver tiled = {.struct_size = sizeof tiled, .name = "tiled", .version = "1",
                           .space = space, .run = run, .check = check};
    finddb_solvers *solvers;
    must(finddb_solvers_create(&solvers));
    must(finddb_solvers_add(solvers, &tiled));

    finddb_db *db;
    finddb_problem *problem;
    finddb_answer *answer;
    finddb_request request = {.struct_size = sizeof request, .solvers = solvers};
    must(finddb_open(NULL, &db));
    must(finddb_problem_parse("transpose:n=512", &problem));
    must(finddb_search(db, problem, &request, &answer));
    printf("%s, %.3f ms (%s)\n", finddb_config_text(finddb_answer_config(answer)),
           finddb_answer_time_ms(answer), finddb_answer_source(answer));

    finddb_answer_destroy(answer);
    finddb_problem_destroy(problem);
    finddb_close(db);
    finddb_solvers_destroy(solvers);
    finddb_space_destroy(space);
}
