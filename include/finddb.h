// The C API of finddb. Generated: run bindings/c/header.sh after changing bindings/c/src.
//
// - A function that can fail returns a status, and finddb_last_error() then names the cause.
//   A handle that it would have made is set to NULL.
// - Text is UTF-8. A pointer may be NULL only where its comment says so.
// - Text that a handle returns lives as long as the handle. Destroying NULL does nothing.
// - Threads may share whatever is passed as const.
// - Zero a struct, and set its struct_size to its sizeof. Fields are only ever added at the end,
//   and zero keeps the old behaviour.

#ifndef FINDDB_H
#define FINDDB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What came of a call. Later versions may add failures.
typedef enum finddb_status {
  FINDDB_OK = 0,
  // A null pointer, text that is not UTF-8, or a value that makes no sense.
  FINDDB_ERROR_INVALID = 1,
  // The device, its driver or its compiler is missing.
  FINDDB_ERROR_NO_DEVICE = 2,
  // The device or its driver failed.
  FINDDB_ERROR_DEVICE = 3,
  // The problem's buffers do not fit the device.
  FINDDB_ERROR_TOO_BIG = 4,
  // No solver can serve the request.
  FINDDB_ERROR_NO_ANSWER = 5,
  // A store could not be opened, read or written.
  FINDDB_ERROR_STORE = 6,
  // A callback ended the call.
  FINDDB_ERROR_CALLBACK = 7,
  // A bug in finddb.
  FINDDB_ERROR_INTERNAL = 8,
} finddb_status;

// What a callback returns. A failure is stored, and costs only that config.
typedef enum finddb_outcome {
  FINDDB_DONE = 0,
  // It could not run. Any number that is not listed here means the same.
  FINDDB_FAILED = 1,
  // Its output was wrong, which rules it out for good. From 1001, so that no other library's
  // error code is taken for one of these.
  FINDDB_FAILED_WRONG = 1001,
  FINDDB_FAILED_COMPILE = 1002,
  // It needs more than the device has.
  FINDDB_FAILED_LIMIT = 1003,
  // These two may be tried again later.
  FINDDB_FAILED_MEMORY = 1004,
  FINDDB_FAILED_TIMEOUT = 1005,
  // The config is not to blame. The call ends with FINDDB_ERROR_CALLBACK.
  FINDDB_ABORT = 1006,
} finddb_outcome;

// The values of a `data_type` field.
typedef enum finddb_data_type {
  FINDDB_FP32 = 0,
  FINDDB_FP16 = 1,
  FINDDB_BF16 = 2,
  FINDDB_FP64 = 3,
  FINDDB_INT8 = 4,
} finddb_data_type;

// The values of a `direction` field.
typedef enum finddb_direction {
  FINDDB_FORWARD = 0,
  FINDDB_BACKWARD_DATA = 1,
  FINDDB_BACKWARD_WEIGHTS = 2,
} finddb_direction;

// The winner for one problem. For NULL, its functions return "", NULL, 0 or false.
typedef struct finddb_answer finddb_answer;

// The choices behind a handle.
typedef struct finddb_builder finddb_builder;

// One value for each parameter. It is lent by an answer, or to a callback.
typedef struct finddb_config finddb_config;

// A store, a device and a set of solvers.
typedef struct finddb_db finddb_db;

// A compiled winner. It must outlive its launches, and any graph that has captured them.
typedef struct finddb_plan finddb_plan;

// An operation, and everything that decides which candidate is fastest.
typedef struct finddb_problem finddb_problem;

// Options for finding. What is unset falls through from the request to the handle, and then to
// the FINDDB_* variables.
typedef struct finddb_settings finddb_settings;

// Solvers that compete. Sets with the same names and versions share their results.
typedef struct finddb_solvers finddb_solvers;

// Parameters with their values. The default config takes the first value of each.
typedef struct finddb_space finddb_space;

// What is special to one call. The struct itself, and each pointer in it, may be NULL.
typedef struct finddb_request {
  size_t struct_size;
  // These compete in place of the handle's.
  const struct finddb_solvers *solvers;
  // These override the handle's.
  const struct finddb_settings *settings;
  // The caller's hipStream_t or CUstream. While it is being captured, nothing is measured.
  void *stream;
  // Asked after each result. False ends the measuring, and the best so far answers.
  bool (*keep_going)(void *user_data);
  void *user_data;
} finddb_request;

// Memory on the handle's device. On a GPU it must be aligned to 16 bytes.
typedef struct finddb_buffer {
  void *data;
  size_t bytes;
} finddb_buffer;

// A convolution over packed tensors. Its buffers are x, w and y.
typedef struct finddb_conv {
  size_t struct_size;
  // 2 or 3. The arrays below are filled from the front.
  uint32_t spatial_dims;
  // N, C, (D,) H, W, whatever the layout.
  uint32_t x[5];
  // K, C / groups, (D,) H, W.
  uint32_t w[5];
  uint32_t pads[3];
  // In these three, 0 stands for 1.
  uint32_t strides[3];
  uint32_t dilations[3];
  uint32_t groups;
  // A finddb_direction.
  uint32_t direction;
  // A finddb_data_type.
  uint32_t data_type;
  // These three are on unless they are 0.
  uint32_t channels_last;
  uint32_t deterministic;
  uint32_t tf32;
} finddb_conv;

// C = alpha * op(A) * op(B) + beta * C, column-major as in BLAS. Its buffers are A, B and C.
typedef struct finddb_gemm {
  size_t struct_size;
  uint32_t m;
  uint32_t n;
  uint32_t k;
  // 0 stands for 1.
  uint32_t batch;
  double alpha;
  double beta;
  // Of A, B and C, in elements. All zero in either array: packed.
  uint64_t leading[3];
  uint64_t batch_strides[3];
  // A finddb_data_type.
  uint32_t data_type;
  // These three are on unless they are 0.
  uint32_t transpose_a;
  uint32_t transpose_b;
  uint32_t tf32;
} finddb_gemm;

// One implementation of the host's. Only `name` is required.
//
// Callbacks run on the thread that made the request, or with the setting "background" on the
// handle's own. They must not throw. Those of type int return a finddb_outcome.
typedef struct finddb_solver {
  size_t struct_size;
  const char *name;
  // Change it with the code: times from another version never answer.
  const char *version;
  // It is copied.
  const struct finddb_space *space;
  // Passed to the callbacks. It must outlive the set, and any handle opened with the set.
  void *user_data;
  bool (*applies)(void *user_data, const struct finddb_problem *problem);
  // Says how much scratch memory a config needs. Any failure ends the call.
  int32_t (*workspace)(void *user_data,
                       const struct finddb_problem *problem,
                       const struct finddb_config *config,
                       uint64_t *bytes);
  // Runs a config to its end, timed by the wall clock.
  int32_t (*run)(void *user_data,
                 const struct finddb_problem *problem,
                 const struct finddb_config *config);
  // In place of `run`: runs a config and times it by the host's own means, such as events.
  int32_t (*time)(void *user_data,
                  const struct finddb_problem *problem,
                  const struct finddb_config *config,
                  double *milliseconds);
  // Runs a config on fresh outputs and compares them, before it is timed. Without it, answers
  // say that they are unchecked.
  int32_t (*check)(void *user_data,
                   const struct finddb_problem *problem,
                   const struct finddb_config *config);
  // Not 0: each shape needs its own compilation, so the dynamic modes leave it out.
  uint32_t is_specialised;
  // Not 0: runs may differ in their bits.
  uint32_t is_nondeterministic;
} finddb_solver;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

const char *finddb_answer_solver(const struct finddb_answer *answer);

const struct finddb_config *finddb_answer_config(const struct finddb_answer *answer);

// 0 for a guess, which has no time.
double finddb_answer_time_ms(const struct finddb_answer *answer);

// The bytes of workspace that the winner needs.
uint64_t finddb_answer_workspace(const struct finddb_answer *answer);

// "measured", "user", "system", "stale", "predicted" or "default".
const char *finddb_answer_source(const struct finddb_answer *answer);

// Whether the winner's output was compared with a reference.
bool finddb_answer_checked(const struct finddb_answer *answer);

// Whether there is more to measure, which the same request continues.
bool finddb_answer_provisional(const struct finddb_answer *answer);

// How many candidates the call tried.
size_t finddb_answer_measured(const struct finddb_answer *answer);

// The solver at this place among those that could serve, from 0. NULL after the last.
const char *finddb_answer_ranking(const struct finddb_answer *answer, size_t place);

void finddb_answer_destroy(struct finddb_answer *answer);

// Notes why a callback fails, and returns `outcome`: `return finddb_fail(FINDDB_FAILED, "why");`
int32_t finddb_fail(int32_t outcome, const char *reason);

enum finddb_status finddb_builder_create(struct finddb_builder **out);

// Sets "store", "system_store" (which adds one), "shared_dir", "in_memory", "device", "strict",
// "worker", "timeout", "icache_flush", "rotating_buffers", "cache_dir", "miopen_variables",
// "kernel_options", "ignore_environment", or any setting.
enum finddb_status finddb_builder_set(struct finddb_builder *builder,
                                      const char *name,
                                      const char *value);

// Copies a set that takes the place of the built-in solvers.
enum finddb_status finddb_builder_set_solvers(struct finddb_builder *builder,
                                              const struct finddb_solvers *solvers);

void finddb_builder_destroy(struct finddb_builder *builder);

// Opens the stores and the device. With a NULL builder the FINDDB_* variables decide.
enum finddb_status finddb_open(const struct finddb_builder *builder, struct finddb_db **out);

// Writes what a store in trouble has left in memory. finddb_close tries too, but cannot report.
enum finddb_status finddb_flush(const struct finddb_db *db);

// Publishes this host's results in the shared directory, and takes in the other hosts'.
enum finddb_status finddb_sync(const struct finddb_db *db);

void finddb_close(struct finddb_db *db);

// The winner. The find mode and the enforce action decide what is measured first.
enum finddb_status finddb_find(const struct finddb_db *db,
                               const struct finddb_problem *problem,
                               const struct finddb_request *request,
                               struct finddb_answer **out);

// The winner, after a Search of every tunable solver that has no finished one.
enum finddb_status finddb_search(const struct finddb_db *db,
                                 const struct finddb_problem *problem,
                                 const struct finddb_request *request,
                                 struct finddb_answer **out);

// The most bytes of workspace that any solver can use, as far as the device has room.
enum finddb_status finddb_default_workspace(const struct finddb_db *db,
                                            const struct finddb_problem *problem,
                                            const struct finddb_request *request,
                                            uint64_t *out);

// Stores times that the host took of one of the request's solvers. `config` is as
// finddb_config_text gives it, and `checked` says that the host found the output right.
// A lone sample may be luck, so it displaces no config that was timed more often.
enum finddb_status finddb_record(const struct finddb_db *db,
                                 const struct finddb_problem *problem,
                                 const struct finddb_request *request,
                                 const char *solver,
                                 const char *config,
                                 const float *milliseconds,
                                 size_t count,
                                 bool checked);

// Compiles an answer whose solver is a built-in one of the handle's.
enum finddb_status finddb_plan_create(const struct finddb_db *db,
                                      const struct finddb_problem *problem,
                                      const struct finddb_answer *answer,
                                      struct finddb_plan **out);

// The size of the buffer of this number, from 0. It is 0 after the last, and for NULL.
uint64_t finddb_plan_buffer_bytes(const struct finddb_plan *plan, size_t index);

// On a GPU, puts the kernels on `stream`, a hipStream_t or CUstream or NULL, and does not wait.
// On the CPU, runs to the end. The workspace needs finddb_answer_workspace bytes.
enum finddb_status finddb_plan_run(const struct finddb_plan *plan,
                                   const struct finddb_buffer *buffers,
                                   size_t count,
                                   struct finddb_buffer workspace,
                                   void *stream);

void finddb_plan_destroy(struct finddb_plan *plan);

// A problem of the host's own, with whole numbers as its fields.
enum finddb_status finddb_problem_create(const char *primitive,
                                         const char *const *names,
                                         const int64_t *values,
                                         size_t count,
                                         struct finddb_problem **out);

// The problem of a key of any kind, such as "blur:type=half,width=1920".
enum finddb_status finddb_problem_parse(const char *key, struct finddb_problem **out);

enum finddb_status finddb_problem_conv(const struct finddb_conv *conv, struct finddb_problem **out);

enum finddb_status finddb_problem_gemm(const struct finddb_gemm *gemm, struct finddb_problem **out);

// The canonical key, or "" for NULL.
const char *finddb_problem_key(const struct finddb_problem *problem);

// A whole-number field of a host's problem.
enum finddb_status finddb_problem_int(const struct finddb_problem *problem,
                                      const char *name,
                                      int64_t *out);

void finddb_problem_destroy(struct finddb_problem *problem);

enum finddb_status finddb_settings_create(struct finddb_settings **out);

// Sets an option that is named as its variable is after FINDDB_: "find_mode" to "fast", say.
enum finddb_status finddb_settings_set(struct finddb_settings *settings,
                                       const char *name,
                                       const char *value);

// On, finddb_find searches every tunable solver that has no finished Search.
enum finddb_status finddb_settings_set_benchmarking(struct finddb_settings *settings, bool on);

// The most bytes of workspace that an answer may need.
enum finddb_status finddb_settings_set_workspace_limit(struct finddb_settings *settings,
                                                       uint64_t bytes);

// Caches what finddb_default_workspace gave. It applies where there is no limit.
enum finddb_status finddb_settings_set_default_workspace(struct finddb_settings *settings,
                                                         uint64_t bytes);

// The bytes to allocate: the limit if set, else the cached default, else 0.
enum finddb_status finddb_settings_selected_workspace(const struct finddb_settings *settings,
                                                      uint64_t *out);

void finddb_settings_destroy(struct finddb_settings *settings);

// An empty set.
enum finddb_status finddb_solvers_create(struct finddb_solvers **out);

// Adds finddb's own solvers for convolution and GEMM.
enum finddb_status finddb_solvers_add_built_in(struct finddb_solvers *solvers);

enum finddb_status finddb_solvers_add(struct finddb_solvers *solvers,
                                      const struct finddb_solver *solver);

void finddb_solvers_destroy(struct finddb_solvers *solvers);

enum finddb_status finddb_space_create(struct finddb_space **out);

enum finddb_status finddb_space_add_ints(struct finddb_space *space,
                                         const char *name,
                                         const int64_t *values,
                                         size_t count);

enum finddb_status finddb_space_add_words(struct finddb_space *space,
                                          const char *name,
                                          const char *const *values,
                                          size_t count);

// Keeps the configs for which a Python expression over the parameters so far is true.
enum finddb_status finddb_space_restrict(struct finddb_space *space, const char *expression);

void finddb_space_destroy(struct finddb_space *space);

// Such as "TILE=64,UNROLL=2", or "" for NULL.
const char *finddb_config_text(const struct finddb_config *config);

enum finddb_status finddb_config_int(const struct finddb_config *config,
                                     const char *name,
                                     int64_t *out);

// Any parameter's value as text.
enum finddb_status finddb_config_word(const struct finddb_config *config,
                                      const char *name,
                                      const char **out);

// The cause of this thread's latest failure. It lasts until the next one.
const char *finddb_last_error(void);

// The library's version, such as "0.1.0".
const char *finddb_version(void);

// Sends warnings to `sink`, or with NULL to nowhere, as at the start. It is called on any thread,
// one at a time, and must not call finddb.
void finddb_on_warning(void (*sink)(void *user_data, const char *message), void *user_data);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FINDDB_H */
