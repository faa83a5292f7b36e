// Two copies of the library, each with its own SQLite, write to one store from two threads.
// Usage: two_copies LIBRARY COPY_OF_IT
#include <dlfcn.h>
#include <finddb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 20, EACH = 10, PROBLEMS = 2 * ROUNDS * EACH };

static void *copies[2];
#define CALL(copy, function, ...) ((__typeof__(&function))dlsym(copies[copy], #function))(__VA_ARGS__)
#define OK(copy, ...)                                                                              \
    if (CALL(copy, __VA_ARGS__) != FINDDB_OK) die(NULL, CALL(copy, finddb_last_error))

static void die(void *unused, const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static finddb_db *open_in(int copy, const char *strict) {
    finddb_solver solver = {.struct_size = sizeof solver, .name = "only"};
    finddb_solvers *solvers;
    finddb_builder *builder;
    finddb_db *db;
    OK(copy, finddb_solvers_create, &solvers);
    OK(copy, finddb_solvers_add, solvers, &solver);
    OK(copy, finddb_builder_create, &builder);
    OK(copy, finddb_builder_set_solvers, builder, solvers);
    OK(copy, finddb_builder_set, builder, "strict", strict);
    OK(copy, finddb_open, builder, &db);
    CALL(copy, finddb_builder_destroy, builder);
    CALL(copy, finddb_solvers_destroy, solvers);
    return db;
}

static finddb_problem *problem_in(int copy, int64_t n) {
    finddb_problem *problem;
    OK(copy, finddb_problem_create, "shared", (const char *[]){"n"}, &n, 1, &problem);
    return problem;
}

// This thread closes the store again and again, which must not drop the other copy's locks.
static void *write_share(void *which) {
    int copy = *(int *)which;
    for (int round = 0; round < ROUNDS; round++) {
        finddb_db *db = open_in(copy, "0");
        for (int at = 0; at < EACH; at++) {
            int n = 1 + copy + 2 * (round * EACH + at);
            finddb_problem *problem = problem_in(copy, n);
            OK(copy, finddb_record, db, problem, NULL, "only", "", (float[]){n, n, n}, 3, true);
            CALL(copy, finddb_problem_destroy, problem);
        }
        OK(copy, finddb_flush, db);
        CALL(copy, finddb_close, db);
    }
    return NULL;
}

static void read_all(int copy) {
    finddb_db *db = open_in(copy, "1");
    for (int n = 1; n <= PROBLEMS; n++) {
        finddb_problem *problem = problem_in(copy, n);
        finddb_answer *answer;
        OK(copy, finddb_find, db, problem, NULL, &answer);
        if (CALL(copy, finddb_answer_time_ms, answer) != n) die(NULL, "a time has changed");
        CALL(copy, finddb_answer_destroy, answer);
        CALL(copy, finddb_problem_destroy, problem);
    }
    CALL(copy, finddb_close, db);
}

int main(int count, char **arguments) {
    if (count != 3) die(NULL, "usage: two_copies LIBRARY COPY_OF_IT");
    for (int copy = 0; copy < 2; copy++) {
        if (!(copies[copy] = dlopen(arguments[1 + copy], RTLD_NOW))) die(NULL, dlerror());
        CALL(copy, finddb_on_warning, die, NULL);
    }
    if (copies[0] == copies[1]) die(NULL, "the loader took the two for one");

    pthread_t threads[2];
    int which[] = {0, 1};
    for (int copy = 0; copy < 2; copy++)
        pthread_create(&threads[copy], NULL, write_share, &which[copy]);
    for (int copy = 0; copy < 2; copy++) pthread_join(threads[copy], NULL);
    for (int copy = 0; copy < 2; copy++) read_all(copy);
}
