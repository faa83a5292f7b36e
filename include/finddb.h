// The C API of finddb. Generated: run bindings/c/header.sh after changing bindings/c/src.
//
// - A function that can fail returns a status, and finddb_last_error() then names the cause.
//   A handle that it would have made is set to NULL.
// - Text is UTF-8. A pointer may be NULL only where its comment says so.
// - Text that a handle returns lives as long as the handle. Destroying NULL does nothing.
// - Threads may share whatever is passed as const.
// - Zero a struct, and set its struct_size to its sizeof. Fields are only ever added at the end,
//   and zero keeps the old behaviour. A getter that fills a struct needs its struct_size too.

#ifndef FINDDB_H
#define FINDDB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The result of a call. Later versions may add failures.
typedef enum finddb_status {
  FINDDB_OK = 0,
  // An argument is a null pointer, text that is not UTF-8, or a value that makes no sense.
  FINDDB_ERROR_INVALID = 1,
  // The device, its driver or its compiler is missing.
  FINDDB_ERROR_NO_DEVICE = 2,
  // The device or its driver failed.
  FINDDB_ERROR_DEVICE = 3,
  // The problem's buffers do not fit the device.
  FINDDB_ERROR_TOO_BIG = 4,
  // No solver can serve the request.
  FINDDB_ERROR_NO_ANSWER = 5,
  // A store could not be opened, read or written. finddb_last_store_error says why.
  FINDDB_ERROR_STORE = 6,
  // A callback ended the call.
  FINDDB_ERROR_CALLBACK = 7,
  // finddb has a bug.
  FINDDB_ERROR_INTERNAL = 8,
} finddb_status;

// Why a call returned FINDDB_ERROR_STORE. Later versions may add kinds.
typedef enum finddb_store_error {
  // The latest failure was not a store's.
  FINDDB_STORE_NONE = 0,
  // The cause is none of those below.
  FINDDB_STORE_OTHER = 1,
  // Another writer held the lock for too long. The same call may succeed later.
  FINDDB_STORE_BUSY = 2,
  // The disk is full, or a quota or a limit on file sizes is reached.
  FINDDB_STORE_FULL = 3,
  // The file is damaged. `finddb db-admin recover` saves what can still be read.
  FINDDB_STORE_DAMAGED = 4,
  // A newer finddb has written the file.
  FINDDB_STORE_NEWER_FORMAT = 5,
  // The file or its directory does not exist.
  FINDDB_STORE_NOT_FOUND = 6,
  // The file or its directory may not be written, or may not even be read.
  FINDDB_STORE_READ_ONLY = 7,
} finddb_store_error;

// What a callback returns. A failure is stored, and costs only that config.
typedef enum finddb_outcome {
  FINDDB_DONE = 0,
  // The config could not run. Any number that is not listed here means the same.
  FINDDB_FAILED = 1,
  // The config's output was wrong, which rules it out for good. These numbers start at 1001 so
  // that another library's error code is not mistaken for one of them.
  FINDDB_FAILED_WRONG = 1001,
  FINDDB_FAILED_COMPILE = 1002,
  // The config exceeds a limit of the device.
  FINDDB_FAILED_LIMIT = 1003,
  // A config that ran out of memory or time may be tried again later.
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
  FINDDB_INT32 = 5,
  FINDDB_INT64 = 6,
  // FP8 has four exponent bits and BF8 five. The types after these two are only for GEMMs.
  FINDDB_FP8 = 7,
  FINDDB_BF8 = 8,
  // The FNUZ variants are those of gfx942.
  FINDDB_FP8_FNUZ = 9,
  FINDDB_BF8_FNUZ = 10,
  FINDDB_FP6 = 11,
  FINDDB_BF6 = 12,
  FINDDB_FP4 = 13,
  FINDDB_E8 = 14,
  FINDDB_COMPLEX_FP32 = 15,
  FINDDB_COMPLEX_FP64 = 16,
} finddb_data_type;

// The values of a `direction` field.
typedef enum finddb_direction {
  FINDDB_FORWARD = 0,
  FINDDB_BACKWARD_DATA = 1,
  FINDDB_BACKWARD_WEIGHTS = 2,
} finddb_direction;

// The values of a `layouts` field. In 3D each layout has a D before its H.
typedef enum finddb_layout {
  // The field `channels_last` decides.
  FINDDB_LAYOUT_DEFAULT = 0,
  FINDDB_NCHW = 1,
  FINDDB_NHWC = 2,
  FINDDB_CHWN = 3,
  // These two have vectors of channels.
  FINDDB_NCHW_VECTOR = 4,
  FINDDB_CHWN_VECTOR = 5,
} finddb_layout;

// The values of an `activation` field. The host supplies the arguments of those from TANH on.
typedef enum finddb_activation {
  FINDDB_ACTIVATION_NONE = 0,
  FINDDB_ACTIVATION_RELU = 1,
  FINDDB_ACTIVATION_GELU = 2,
  FINDDB_ACTIVATION_SILU = 3,
  FINDDB_ACTIVATION_SIGMOID = 4,
  FINDDB_ACTIVATION_ABS = 5,
  FINDDB_ACTIVATION_TANH = 6,
  FINDDB_ACTIVATION_LEAKY_RELU = 7,
  FINDDB_ACTIVATION_CLIPPED_RELU = 8,
  FINDDB_ACTIVATION_CLAMP = 9,
  FINDDB_ACTIVATION_GELU_SCALING = 10,
  FINDDB_ACTIVATION_SWISH = 11,
} finddb_activation;

// The values of `scale_a` and `scale_b`.
typedef enum finddb_scale {
  FINDDB_SCALE_NONE = 0,
  FINDDB_SCALE_SCALAR = 1,
  // There is a number for each row of the result (A), or for each column (B).
  FINDDB_SCALE_VECTOR = 2,
} finddb_scale;

// How much a look-up may measure. The numbers are MIOpen's.
typedef enum finddb_find_mode {
  // Times every solver, once in a handle's life.
  FINDDB_MODE_NORMAL = 1,
  // Never measures, and answers a miss with a prediction.
  FINDDB_MODE_FAST = 2,
  // Times the solvers that have no result.
  FINDDB_MODE_HYBRID = 3,
  // Times the dynamic solvers that have no result. This is the default.
  FINDDB_MODE_DYNAMIC_HYBRID = 5,
  // Re-times a winner that was not measured here, and runs a short Search on a miss.
  FINDDB_MODE_TRUST_VERIFY = 6,
  // The same, with the full budget.
  FINDDB_MODE_TRUST_VERIFY_FULL = 7,
} finddb_find_mode;

// What a request does to the store. Any action but NONE forces the mode NORMAL.
typedef enum finddb_enforce {
  FINDDB_ENFORCE_NONE = 1,
  // A Search that the caller asks for starts afresh, and supersedes what is stored.
  FINDDB_ENFORCE_DB_UPDATE = 2,
  // Searches every tunable solver that has no finished Search.
  FINDDB_ENFORCE_SEARCH = 3,
  // Always searches afresh, and supersedes what is stored.
  FINDDB_ENFORCE_SEARCH_DB_UPDATE = 4,
  // Forgets the problem's rows in the user store, and times default configs.
  FINDDB_ENFORCE_DB_CLEAN = 5,
} finddb_enforce;

// The values of an argument's `kind`.
typedef enum finddb_argument_kind {
  // A copy of the `number` bytes at `value`.
  FINDDB_ARGUMENT_VALUE = 0,
  // A pointer to the problem's buffer of this `number`, from 0.
  FINDDB_ARGUMENT_BUFFER = 1,
  // A pointer `number` bytes into the workspace.
  FINDDB_ARGUMENT_WORKSPACE = 2,
} finddb_argument_kind;

// The winner for one problem. For NULL, its functions return "", NULL, 0 or false.
typedef struct finddb_answer finddb_answer;

// The options that a handle is opened with.
typedef struct finddb_builder finddb_builder;

// One value for each parameter. An answer owns its config, and a callback's config lasts only
// for that call.
typedef struct finddb_config finddb_config;

// A store, a device and a set of solvers.
typedef struct finddb_db finddb_db;

// The options of TensileLite's client that describe GEMMs. Their names are its flags without the
// dashes, such as "problem-size", "use-bias" and "activation-enum-args".
typedef struct finddb_factory finddb_factory;

// rocRoller's kernel options, by its names, such as "maxVGPRs". They reach kernels as macros, limit
// their registers, and are part of their solver's version. Text from them lasts until they change.
typedef struct finddb_kernel_options finddb_kernel_options;

// A compiled winner. It must outlive its launches, and any graph that has captured them.
typedef struct finddb_plan finddb_plan;

// An operation, and everything that decides which candidate is fastest.
typedef struct finddb_problem finddb_problem;

// A list of problems.
typedef struct finddb_problems finddb_problems;

// The launches of one config on one problem. They run in order, and are timed together.
typedef struct finddb_program finddb_program;

// The records that an admin call returns, with the fields that `finddb db-admin --json` prints.
typedef struct finddb_results finddb_results;

// The settings of a look-up. A setting that the request leaves unset comes from the handle, and
// otherwise from its FINDDB_* variable.
typedef struct finddb_settings finddb_settings;

// Solvers that compete. Sets with the same names and versions share their results.
typedef struct finddb_solvers finddb_solvers;

// Parameters with their values. The default config takes the first value of each.
typedef struct finddb_space finddb_space;

// A user store over any system stores, to inspect and maintain as `finddb db-admin` does. Only the
// user store is ever changed, and hosts may use it meanwhile. In the functions that give
// finddb_results, `out` may be NULL.
typedef struct finddb_store finddb_store;

// What is known of imported files beyond what they say. The struct itself, and each pointer in it,
// may be NULL.
typedef struct finddb_import_options {
  size_t struct_size;
  // The name of the files' format, which is otherwise told from their content.
  const char *format;
  // The rows are filed under this device, whatever the files say.
  const char *device;
  // The problem of a tuner's results, in place of what the kernel's name and size give.
  const struct finddb_problem *problem;
  // The solver of a tuner's results, in place of the kernel's name.
  const char *solver;
  // If this is not 0, lines that cannot be read are counted and the rest are imported.
  uint64_t skip_bad_lines;
} finddb_import_options;

// Which rows a call is about. The struct itself, and each pointer in it, may be NULL to take all.
typedef struct finddb_filter {
  size_t struct_size;
  // Takes the rows of one device, such as "cpu", "hip:0" or "gfx942".
  const char *device;
  // Takes one operation: "conv", "gemm" or a host's own.
  const char *operation;
  // Takes one solver, by its name or its number.
  const char *solver;
  // Takes the problems whose key contains this text.
  const char *matching;
} finddb_filter;

// What goes into a pack. The struct itself, and its filter, may be NULL.
typedef struct finddb_pack_options {
  size_t struct_size;
  const struct finddb_filter *filter;
  // If this is not 0, measurements that cannot win under any workspace limit are left out, except
  // for each solver's four fastest configs, which guide new shapes.
  uint32_t no_losers;
  // If this is not 0, an existing file is replaced.
  uint32_t force;
} finddb_pack_options;

// What a ban is about. Only `solver` is required.
typedef struct finddb_rule_scope {
  size_t struct_size;
  // The solver's name or number.
  const char *solver;
  // One config, as finddb_config_text gives it. NULL means the whole solver.
  const char *config;
  // NULL means every problem.
  const struct finddb_problem *problem;
  // NULL means every device.
  const char *device;
  // If this is not 0, an unknown solver or config is accepted and not taken for a mistake.
  uint64_t force;
} finddb_rule_scope;

// What else counts as a gap, besides having no answer. The struct itself may be NULL.
typedef struct finddb_coverage_options {
  size_t struct_size;
  // If this is not 0, an answer from another toolchain is a gap.
  uint32_t fresh;
  // If this is not 0, a winner is a gap unless a Search of at least `evals` candidates finished.
  uint32_t tuned;
  uint64_t evals;
} finddb_coverage_options;

// The options of one call. The struct itself, and each pointer in it, may be NULL.
typedef struct finddb_request {
  size_t struct_size;
  // These solvers compete in place of the handle's.
  const struct finddb_solvers *solvers;
  // These settings override the handle's.
  const struct finddb_settings *settings;
  // The caller's hipStream_t or CUstream. While it is being captured, nothing is measured.
  void *stream;
  // This is called after each result. If it returns false, measuring ends and the best candidate
  // so far answers.
  bool (*keep_going)(void *user_data);
  void *user_data;
} finddb_request;

// One argument of a kernel.
typedef struct finddb_argument {
  // A finddb_argument_kind.
  uint32_t kind;
  size_t number;
  const void *value;
} finddb_argument;

// One launch of a kernel in a solver's `source`.
typedef struct finddb_launch {
  size_t struct_size;
  // The kernel as C++ would name it, such as "scale" or "ops::scale<float, 4>".
  const char *kernel;
  // The blocks in the grid, and the threads in a block. In the last two of each, 0 stands for 1.
  uint32_t grid[3];
  uint32_t block[3];
  // The bytes of dynamic shared memory.
  uint32_t shared_memory;
  // Groups so many blocks along x into a thread block cluster. 0 stands for 1, and more need one
  // of NVIDIA's GPUs since Hopper.
  uint32_t cluster;
  const struct finddb_argument *arguments;
  size_t argument_count;
  // Options for the compiler, such as "-DROWS=8". The array may be NULL if it is empty.
  const char *const *options;
  size_t option_count;
} finddb_launch;

// A kernel.toml or a T1 file. Give either `path` or `text`.
typedef struct finddb_spec {
  size_t struct_size;
  const char *path;
  // The text of a kernel.toml. File names in it are relative to the working directory.
  const char *text;
  // With `text`, this is the HIP source, in place of a file. It may be NULL.
  const char *source;
} finddb_spec;

// Memory on the handle's device. On a GPU it must be aligned to 16 bytes.
typedef struct finddb_buffer {
  void *data;
  size_t bytes;
} finddb_buffer;

// What settings amount to, once the enforce action has had its effect on the mode.
typedef struct finddb_policy {
  size_t struct_size;
  // A finddb_find_mode.
  uint32_t find_mode;
  // A finddb_enforce. The benchmarking flag makes it SEARCH.
  uint32_t enforce;
  // Each size counts only if its `has_` flag is true.
  uint64_t workspace_limit;
  uint64_t default_workspace;
  bool has_workspace_limit;
  bool has_default_workspace;
  bool is_benchmarking;
  bool is_fast;
  // As in MIOpen, each of these three implies those before it.
  bool is_hybrid;
  bool is_dynamic_hybrid;
  bool is_trust_verify;
  // SEARCH_DB_UPDATE makes both of these true.
  bool is_search;
  bool is_db_update;
  bool is_db_clean;
  bool is_something_enforced;
} finddb_policy;

// A convolution over packed tensors. Its buffers are x, w and y.
typedef struct finddb_conv {
  size_t struct_size;
  // This is 2 or 3. The arrays below are filled from the front.
  uint32_t spatial_dims;
  // The input's sizes are N, C, (D,) H, W, whatever the layout.
  uint32_t x[5];
  // The weights' sizes are K, C / groups, (D,) H, W.
  uint32_t w[5];
  uint32_t pads[3];
  // In strides, dilations and groups, 0 stands for 1.
  uint32_t strides[3];
  uint32_t dilations[3];
  uint32_t groups;
  // A finddb_direction.
  uint32_t direction;
  // A finddb_data_type.
  uint32_t data_type;
  // The next three fields are flags, which are on unless they are 0.
  uint32_t channels_last;
  uint32_t deterministic;
  uint32_t tf32;
  // The output's sizes. Leave them 0, or else they must be those that the other fields imply.
  uint32_t y[5];
  // A finddb_layout for each of x, w and y.
  uint32_t layouts[3];
  // If this flag is on, x, w and y have the types in `data_types`, and `data_type` is ignored.
  uint32_t mixed_types;
  uint32_t data_types[3];
  // If this flag is on, the convolution is transposed, and w is C, K / groups, (D,) H, W. The
  // problem is then the ordinary convolution that does the same work, whose x is this y. Getters
  // describe that one, and plans take its buffers: your y, w and x.
  uint32_t transposed;
  uint32_t output_pads[3];
  // If this flag is on, y's (D,) H and W need not be those that the other fields imply. A getter
  // sets it where they are not, as after an output pad that is no less than the stride.
  uint32_t explicit_y;
} finddb_conv;

// A buffer that a GEMM need not have.
typedef struct finddb_operand {
  // Unless this flag is on, the other fields must be 0.
  uint32_t is_used;
  // A finddb_data_type.
  uint32_t data_type;
  // For a matrix, 0 in either field means packed. A bias has no leading dimension, and a batch
  // stride of 0 repeats it. amax has neither field.
  uint64_t leading;
  uint64_t batch_stride;
} finddb_operand;

// C = alpha * op(A) * op(B) + beta * C, column-major as in BLAS. With the whole epilogue:
//
//     E    = alpha * scale_a * scale_b * op(A) * op(B) + beta * scale_c * C + bias
//     amax = max |activation(E)|
//     D    = scale_d * activation(E)
//
// Its buffers are A, B and C, and then those that it has of D, the bias, the scales of A, B, C and
// D, E and amax. Without D, the result goes to C. With a beta of 0, D takes the place of C.
typedef struct finddb_gemm {
  size_t struct_size;
  uint32_t m;
  uint32_t n;
  uint32_t k;
  // A batch of 0 stands for 1.
  uint32_t batch;
  // An alpha of 0 is refused unless `allow_zero_alpha` is on. A plain product has 1.
  double alpha;
  double beta;
  // The leading dimensions and batch strides of A, B and C, in elements. An array that is all
  // zero means that the matrices are packed.
  uint64_t leading[3];
  uint64_t batch_strides[3];
  // A finddb_data_type.
  uint32_t data_type;
  // The next five fields are flags, which are on unless they are 0.
  uint32_t transpose_a;
  uint32_t transpose_b;
  uint32_t tf32;
  uint32_t allow_zero_alpha;
  uint32_t deterministic;
  // If this flag is on, A, B and C have the types in `data_types`, and `data_type` is ignored.
  uint32_t mixed_types;
  uint32_t data_types[3];
  struct finddb_operand d;
  // The bias has a value for each row, or with the flag `bias_per_column` for each column.
  struct finddb_operand bias;
  struct finddb_operand e;
  struct finddb_operand amax;
  uint32_t bias_per_column;
  // A finddb_activation.
  uint32_t activation;
  // Each of these two is a finddb_scale.
  uint32_t scale_a;
  uint32_t scale_b;
  // These two are flags for a scalar scale.
  uint32_t scale_c;
  uint32_t scale_d;
  // Any other features, as the suffixes of a key, such as "_accFP16_sparsea_mxb32E8". It is NULL
  // if there are none.
  const char *suffixes;
} finddb_gemm;

// A host's implementation of an operation. Only `name` is required.
//
// Callbacks run on the thread that made the request, or with the setting "background" on the
// handle's own thread. They must not throw. Those of type int return a finddb_outcome.
typedef struct finddb_solver {
  size_t struct_size;
  const char *name;
  // Change the version when the code changes, since times from another version never answer.
  const char *version;
  // The space is copied, so the host may destroy it afterwards. NULL stands for an opaque space
  // that lists only the empty text.
  const struct finddb_space *space;
  // This is passed to the callbacks. It must outlive the set, and any handle or store that was
  // opened with the set.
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
  // Runs a config and times it by the host's own means, such as events. It replaces `run`.
  int32_t (*time)(void *user_data,
                  const struct finddb_problem *problem,
                  const struct finddb_config *config,
                  double *milliseconds);
  // Runs a config on fresh outputs and compares them with a reference, before the config is
  // timed. Without this callback, answers say that they are unchecked.
  int32_t (*check)(void *user_data,
                   const struct finddb_problem *problem,
                   const struct finddb_config *config);
  // Set this if each shape needs its own compilation. The dynamic modes then skip the solver.
  uint32_t is_specialised;
  // Set this if two runs on the same input may give different bits.
  uint32_t is_nondeterministic;
  // Set this if every run on the same input gives the same bits. Only then can the solver answer
  // a request for determinism.
  uint64_t is_deterministic;
  // Says whether a config can run this problem. No other config is timed, predicted or served, and
  // a solver with no valid config does not apply.
  bool (*valid)(void *user_data,
                const struct finddb_problem *problem,
                const struct finddb_config *config);
  // Writes the problem's default config, such as "TILE=64", to the `size` bytes at `text`.
  // Parameters that it leaves out take their first value, and if the config is not valid, the
  // first valid one stands in. Any failure ends the call.
  int32_t (*default_config)(void *user_data,
                            const struct finddb_problem *problem,
                            char *text,
                            size_t size);
  // HIP source for a convolution or a GEMM, which finddb compiles, checks against its own
  // reference and times, in place of `run`, `time` and `check`. Each parameter is a macro in it.
  // It is copied, and is part of the version. For other problems, use finddb_solvers_add_spec.
  const char *source;
  // The folders of the source's own headers, separated by colons.
  const char *include;
  // Says how to launch the source's kernels, by calls of finddb_program_add.
  int32_t (*launches)(void *user_data,
                      const struct finddb_problem *problem,
                      const struct finddb_config *config,
                      struct finddb_program *program);
  // This is called once no set, builder, handle or store holds the solver, to free `user_data`. It
  // is not called if finddb_solvers_add fails.
  void (*release)(void *user_data);
} finddb_solver;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Takes the stores, device, settings and solvers of a builder. With a NULL builder the FINDDB_*
// variables decide. No file stays open between calls.
enum finddb_status finddb_store_open(const struct finddb_builder *builder,
                                     struct finddb_store **out);

void finddb_store_close(struct finddb_store *store);

// Imports other tools' tuning files, either all of them or none. It gives a record for each file.
enum finddb_status finddb_store_import(const struct finddb_store *store,
                                       const char *const *files,
                                       size_t count,
                                       const struct finddb_import_options *options,
                                       struct finddb_results **out);

// Adds the rows of other stores, which are only read. It gives a record for each of them.
enum finddb_status finddb_store_merge(const struct finddb_store *store,
                                      const char *const *others,
                                      size_t count,
                                      struct finddb_results **out);

// Writes the user store's live rows to `file`, to ship as a system store. It gives one record.
enum finddb_status finddb_store_pack(const struct finddb_store *store,
                                     const char *file,
                                     const struct finddb_pack_options *options,
                                     struct finddb_results **out);

// Keeps a solver or a config from answering, and gives the ban. `reason` may be NULL.
// Handles that are already open heed the ban within 100 ms.
enum finddb_status finddb_store_ban(const struct finddb_store *store,
                                    const struct finddb_rule_scope *scope,
                                    const char *reason,
                                    struct finddb_results **out);

// Lifts the ban that was made with this scope, and with `narrower` the bans within the scope too.
// It gives a record for each ban that was lifted.
enum finddb_status finddb_store_unban(const struct finddb_store *store,
                                      const struct finddb_rule_scope *scope,
                                      bool narrower,
                                      struct finddb_results **out);

// Gives the requests that found no stored winner, the most frequent first. Among their fields are
// "problem", "count", "workspace_limit" and "answered". A handle's misses show after finddb_flush.
enum finddb_status finddb_store_misses(const struct finddb_store *store,
                                       const struct finddb_filter *filter,
                                       struct finddb_results **out);

// Gives one record, which says what a look-up would answer under the builder's settings, and why.
// Among its fields are "solver", "config", "next_step" and "passed_over". Nothing is measured.
enum finddb_status finddb_store_explain(const struct finddb_store *store,
                                        const struct finddb_problem *problem,
                                        struct finddb_results **out);

// Gives a record for each problem, which says whether the builder's solvers have a stored answer to
// it as they are now. Among the fields are "problem", "covered" and "status". Nothing is measured.
enum finddb_status finddb_store_coverage(const struct finddb_store *store,
                                         const struct finddb_problem *const *problems,
                                         size_t count,
                                         const struct finddb_coverage_options *options,
                                         struct finddb_results **out);

// Gives a record for each problem that was tuned with another toolchain or another version of a
// solver, or before a change to its kernel options, launches or parameters. Among the fields are
// "problem" and "solvers". A NULL `toolchain` means the device's own.
enum finddb_status finddb_store_stale(const struct finddb_store *store,
                                      const struct finddb_filter *filter,
                                      const char *toolchain,
                                      struct finddb_results **out);

const char *finddb_answer_solver(const struct finddb_answer *answer);

const struct finddb_config *finddb_answer_config(const struct finddb_answer *answer);

// Returns the winner's time, or 0 for a guess, which has no time.
double finddb_answer_time_ms(const struct finddb_answer *answer);

// Returns the winner's value of a spec's objective, or 0 if time ranks the configs.
double finddb_answer_objective(const struct finddb_answer *answer);

// Returns the bytes of workspace that the winner needs.
uint64_t finddb_answer_workspace(const struct finddb_answer *answer);

// Returns "measured", "user", "system", "stale", "predicted" or "default".
const char *finddb_answer_source(const struct finddb_answer *answer);

// Returns whether the winner's output was compared with a reference.
bool finddb_answer_checked(const struct finddb_answer *answer);

// Returns a written buffer that the check did not compare element by element, such as scratch, or
// NULL after the last.
const char *finddb_answer_uncompared(const struct finddb_answer *answer, size_t index);

// Returns whether there is more to measure, which the same request continues.
bool finddb_answer_provisional(const struct finddb_answer *answer);

// Returns how many candidates the call tried.
size_t finddb_answer_measured(const struct finddb_answer *answer);

// Returns the solver of this rank among those that could serve, from 0, or NULL after the last.
const char *finddb_answer_ranking(const struct finddb_answer *answer, size_t place);

// Returns the answer of the next best solver, or NULL after the last. The first answer owns it. It
// has its own config, time and workspace, and can be made into a plan.
const struct finddb_answer *finddb_answer_runner_up(const struct finddb_answer *answer);

void finddb_answer_destroy(struct finddb_answer *answer);

// Notes why a callback fails, and returns `outcome`: `return finddb_fail(FINDDB_FAILED, "why");`
int32_t finddb_fail(int32_t outcome, const char *reason);

enum finddb_status finddb_builder_create(struct finddb_builder **out);

// Sets "store", "system_store" (which adds one), "shared_dir", "in_memory", "device", "strict",
// "worker", "timeout", "icache_flush", "rotating_buffers", "in_model", "cache_dir",
// "miopen_variables", "kernel_options", "ignore_environment", or any setting. An option that has a
// variable also takes that variable's name after FINDDB_, such as "db", "system_db" or "rotating".
enum finddb_status finddb_builder_set(struct finddb_builder *builder,
                                      const char *name,
                                      const char *value);

// Gives the builder a copy of these solvers, in place of the built-in ones.
enum finddb_status finddb_builder_set_solvers(struct finddb_builder *builder,
                                              const struct finddb_solvers *solvers);

void finddb_builder_destroy(struct finddb_builder *builder);

// Opens the stores and the device. With a NULL builder the FINDDB_* variables decide.
enum finddb_status finddb_open(const struct finddb_builder *builder, struct finddb_db **out);

// Writes the counts of misses, and any results that a busy or full store has left in memory.
// finddb_close does so too, but cannot report a failure.
enum finddb_status finddb_flush(const struct finddb_db *db);

// Publishes this node's results in the shared directory, and takes in the other nodes'.
enum finddb_status finddb_sync(const struct finddb_db *db);

void finddb_close(struct finddb_db *db);

// Gives the settings in force for a request that has `settings`, which may be NULL: those, then the
// handle's, then the variables.
enum finddb_status finddb_effective_settings(const struct finddb_db *db,
                                             const struct finddb_settings *settings,
                                             struct finddb_settings **out);

// Gives the winner. The find mode and the enforce action decide what is measured first.
enum finddb_status finddb_find(const struct finddb_db *db,
                               const struct finddb_problem *problem,
                               const struct finddb_request *request,
                               struct finddb_answer **out);

// Gives the winner, after a Search of every tunable solver that has no finished one.
enum finddb_status finddb_search(const struct finddb_db *db,
                                 const struct finddb_problem *problem,
                                 const struct finddb_request *request,
                                 struct finddb_answer **out);

// Gives a record for each part of the problem's tuned range, with `from`, `to`, `solver` and
// `config`. There are none unless the range is declared and has been tuned.
enum finddb_status finddb_boundaries(const struct finddb_db *db,
                                     const struct finddb_problem *problem,
                                     const struct finddb_request *request,
                                     struct finddb_results **out);

// Gives the largest workspace in bytes that any solver can use and the device has room for.
enum finddb_status finddb_default_workspace(const struct finddb_db *db,
                                            const struct finddb_problem *problem,
                                            const struct finddb_request *request,
                                            uint64_t *out);

// Stores times that the host measured for one of the request's solvers. `config` is as
// finddb_config_text gives it, and `checked` says that the host found the output right.
// A lone sample may be noise, so it displaces no config that was timed more often.
enum finddb_status finddb_record(const struct finddb_db *db,
                                 const struct finddb_problem *problem,
                                 const struct finddb_request *request,
                                 const char *solver,
                                 const char *config,
                                 const float *milliseconds,
                                 size_t count,
                                 bool checked);

// Creates the defaults, changed by a list such as "maxVGPRs=128,loadGlobalWidth=2". The list may be
// NULL.
enum finddb_status finddb_kernel_options_create(const char *list,
                                                struct finddb_kernel_options **out);

enum finddb_status finddb_kernel_options_set(struct finddb_kernel_options *options,
                                             const char *name,
                                             const char *value);

// Gives the value in force, as the table shows it.
enum finddb_status finddb_kernel_options_get(const struct finddb_kernel_options *options,
                                             const char *name,
                                             const char **out);

// Returns the table that rocRoller prints, or "" for NULL.
const char *finddb_kernel_options_text(const struct finddb_kernel_options *options);

void finddb_kernel_options_destroy(struct finddb_kernel_options *options);

// Gives the options to each solver in the set that finddb compiles and that has none yet.
enum finddb_status finddb_solvers_set_kernel_options(struct finddb_solvers *solvers,
                                                     const struct finddb_kernel_options *options);

// Adds a launch, from a solver's `launches` callback. All that it points to is copied.
enum finddb_status finddb_program_add(struct finddb_program *program,
                                      const struct finddb_launch *launch);

// Adds a spec's kernel as a solver, for the problems that have the spec's name and fields. It gives
// the problems that the spec lists, unless `out` is NULL.
enum finddb_status finddb_solvers_add_spec(struct finddb_solvers *solvers,
                                           const struct finddb_spec *spec,
                                           struct finddb_problems **out);

// Compiles an answer whose solver is the handle's, and is built in or came as source or a spec.
enum finddb_status finddb_plan_create(const struct finddb_db *db,
                                      const struct finddb_problem *problem,
                                      const struct finddb_answer *answer,
                                      struct finddb_plan **out);

// Returns the size of the buffer at `index`, from 0. The size is 0 after the last, and for NULL.
uint64_t finddb_plan_buffer_bytes(const struct finddb_plan *plan, size_t index);

// Runs the plan. On a GPU, it enqueues the kernels on `stream` (a hipStream_t, a CUstream or NULL)
// and does not wait. On the CPU, it returns when the work is done. The workspace needs
// finddb_answer_workspace bytes.
enum finddb_status finddb_plan_run(const struct finddb_plan *plan,
                                   const struct finddb_buffer *buffers,
                                   size_t count,
                                   struct finddb_buffer workspace,
                                   void *stream);

void finddb_plan_destroy(struct finddb_plan *plan);

// Sets the finddb_find_mode of one primitive, such as "conv", or with NULL that of all others.
enum finddb_status finddb_settings_set_find_mode(struct finddb_settings *settings,
                                                 const char *primitive,
                                                 uint32_t mode);

// Sets the finddb_enforce action.
enum finddb_status finddb_settings_set_enforce(struct finddb_settings *settings, uint32_t action);

// Describes what these settings alone mean for one primitive, or with NULL for any that has no mode
// of its own. Set `out->struct_size` first. finddb_effective_settings gives the settings in force.
enum finddb_status finddb_settings_get_policy(const struct finddb_settings *settings,
                                              const char *primitive,
                                              struct finddb_policy *out);

// Returns a mode's name, which the setting "find_mode" also takes, or "" for an unknown number.
const char *finddb_find_mode_name(uint32_t mode);

// Returns an action's name, which the setting "find_enforce" also takes, or "" for an unknown
// number.
const char *finddb_enforce_name(uint32_t action);

// Creates a problem of the host's own, with whole numbers as its fields.
enum finddb_status finddb_problem_create(const char *primitive,
                                         const char *const *names,
                                         const int64_t *values,
                                         size_t count,
                                         struct finddb_problem **out);

// Creates the problem for a key of any kind, such as "blur:type=half,width=1920".
enum finddb_status finddb_problem_parse(const char *key, struct finddb_problem **out);

// Creates a copy of a problem, such as one that must outlast a callback.
enum finddb_status finddb_problem_copy(const struct finddb_problem *problem,
                                       struct finddb_problem **out);

// Returns the canonical key, or "" for NULL.
const char *finddb_problem_key(const struct finddb_problem *problem);

// Returns "conv", "gemm" or the name of a host's operation, or "" for NULL.
const char *finddb_problem_primitive(const struct finddb_problem *problem);

// Returns whether the problem is a convolution in one type and in NCHW or NHWC, or a single GEMM in
// one of fp32, fp16 and bf16 with no D and no epilogue. A solver that has only these should ask,
// since it then also turns down the features of later versions.
bool finddb_problem_is_plain(const struct finddb_problem *problem);

// Gives a whole-number field of a host's problem.
enum finddb_status finddb_problem_int(const struct finddb_problem *problem,
                                      const char *name,
                                      int64_t *out);

// Gives any field of a host's problem as text.
enum finddb_status finddb_problem_word(const struct finddb_problem *problem,
                                       const char *name,
                                       const char **out);

void finddb_problem_destroy(struct finddb_problem *problem);

enum finddb_status finddb_problem_conv(const struct finddb_conv *conv, struct finddb_problem **out);

// Describes a convolution, with every size, stride and layout spelled out. Set `out->struct_size`
// first. It fails for other problems, and for a key with cast types or a bias.
enum finddb_status finddb_problem_get_conv(const struct finddb_problem *problem,
                                           struct finddb_conv *out);

enum finddb_status finddb_problem_gemm(const struct finddb_gemm *gemm, struct finddb_problem **out);

// Creates one problem of several GEMMs. Its buffers are those of the first, then of the second,
// and so on.
enum finddb_status finddb_problem_grouped_gemm(const struct finddb_gemm *const *members,
                                               size_t count,
                                               struct finddb_problem **out);

// Returns 1 for a GEMM, the number of members for a group, and 0 for other problems and NULL.
size_t finddb_problem_gemm_count(const struct finddb_problem *problem);

// Describes a GEMM, whose `index` is 0, or a member of a group. Leading dimensions and strides are
// spelled out. Set `out->struct_size` first.
enum finddb_status finddb_problem_get_gemm(const struct finddb_problem *problem,
                                           size_t index,
                                           struct finddb_gemm *out);

// Reads the distinct problems of anything that `finddb tune` takes: a file that is a list, a log,
// a table or a spec, or the text of one MIOpenDriver command.
enum finddb_status finddb_problems_read(const char *input, struct finddb_problems **out);

// Returns the number of problems, which is 0 for NULL.
size_t finddb_problems_count(const struct finddb_problems *problems);

// Returns the problem at `index`, which the list owns, or NULL after the last.
const struct finddb_problem *finddb_problems_at(const struct finddb_problems *problems,
                                                size_t index);

void finddb_problems_destroy(struct finddb_problems *problems);

// Creates a factory from the text of a client's .ini, or with NULL from the defaults.
enum finddb_status finddb_factory_create(const char *ini, struct finddb_factory **out);

// Sets an option. An option that is a list gains the value.
enum finddb_status finddb_factory_set(struct finddb_factory *factory,
                                      const char *name,
                                      const char *value);

// Gives the problems, in the client's order.
enum finddb_status finddb_factory_problems(const struct finddb_factory *factory,
                                           struct finddb_problems **out);

// Returns the workspace limit to ask for the problems with, or 0 for NULL.
uint64_t finddb_factory_workspace(const struct finddb_factory *factory);

void finddb_factory_destroy(struct finddb_factory *factory);

// Returns the number of records, which is 0 for NULL.
size_t finddb_results_count(const struct finddb_results *results);

// Returns the record at `index` as one line of JSON, or NULL after the last record.
const char *finddb_results_json(const struct finddb_results *results, size_t index);

// Gives any field of a record as text. A null gives NULL, and a list or an object gives its JSON.
enum finddb_status finddb_results_text(const struct finddb_results *results,
                                       size_t index,
                                       const char *name,
                                       const char **out);

// Gives a whole-number field of a record, or a flag as 0 or 1. Any other value is an error.
enum finddb_status finddb_results_number(const struct finddb_results *results,
                                         size_t index,
                                         const char *name,
                                         uint64_t *out);

void finddb_results_destroy(struct finddb_results *results);

enum finddb_status finddb_settings_create(struct finddb_settings **out);

// Sets a setting by the name that its variable has after FINDDB_, such as "find_mode" to "fast".
// With "range" set to a text such as "n=1..4096", finddb_search tunes all those sizes as one job.
enum finddb_status finddb_settings_set(struct finddb_settings *settings,
                                       const char *name,
                                       const char *value);

// While this is on, finddb_find searches every tunable solver that has no finished Search.
enum finddb_status finddb_settings_set_benchmarking(struct finddb_settings *settings, bool on);

// Sets the most bytes of workspace that an answer may need.
enum finddb_status finddb_settings_set_workspace_limit(struct finddb_settings *settings,
                                                       uint64_t bytes);

// Caches the size that finddb_default_workspace gave. That size applies where no limit is set.
enum finddb_status finddb_settings_set_default_workspace(struct finddb_settings *settings,
                                                         uint64_t bytes);

// Gives the bytes of workspace to allocate: the limit if set, else the cached default, else 0.
enum finddb_status finddb_settings_selected_workspace(const struct finddb_settings *settings,
                                                      uint64_t *out);

// Returns the entry of "find_only_solver" at `index`, or NULL after the last. With no entry, every
// solver may answer. The text lasts until the settings change.
const char *finddb_settings_only_solver(const struct finddb_settings *settings, size_t index);

void finddb_settings_destroy(struct finddb_settings *settings);

// Creates an empty set.
enum finddb_status finddb_solvers_create(struct finddb_solvers **out);

// Adds finddb's own solvers for convolution and GEMM.
enum finddb_status finddb_solvers_add_built_in(struct finddb_solvers *solvers);

enum finddb_status finddb_solvers_add(struct finddb_solvers *solvers,
                                      const struct finddb_solver *solver);

void finddb_solvers_destroy(struct finddb_solvers *solvers);

enum finddb_status finddb_space_create(struct finddb_space **out);

// Creates a space whose configs are text that only the solver can read, such as MIOpen's "64,16,4".
// A Search tries these texts, and the first is the default. Any other text that was imported or
// recorded for a problem may answer it too. Read a config with finddb_config_text.
enum finddb_status finddb_space_create_opaque(const char *const *texts,
                                              size_t count,
                                              struct finddb_space **out);

enum finddb_status finddb_space_add_ints(struct finddb_space *space,
                                         const char *name,
                                         const int64_t *values,
                                         size_t count);

enum finddb_status finddb_space_add_words(struct finddb_space *space,
                                          const char *name,
                                          const char *const *values,
                                          size_t count);

// Keeps the configs for which a Python expression is true. It may name the parameters and the
// problem's fields, so an unknown name is reported by the first request.
enum finddb_status finddb_space_restrict(struct finddb_space *space, const char *expression);

void finddb_space_destroy(struct finddb_space *space);

// Creates a copy of a config, which outlasts its answer or callback.
enum finddb_status finddb_config_copy(const struct finddb_config *config,
                                      struct finddb_config **out);

// Destroys a config that finddb_config_copy has made.
void finddb_config_destroy(struct finddb_config *config);

// Returns the config as text, such as "TILE=64,UNROLL=2", or "" for NULL.
const char *finddb_config_text(const struct finddb_config *config);

enum finddb_status finddb_config_int(const struct finddb_config *config,
                                     const char *name,
                                     int64_t *out);

// Gives any parameter's value as text.
enum finddb_status finddb_config_word(const struct finddb_config *config,
                                      const char *name,
                                      const char **out);

// Returns the kind of this thread's latest failure, if that was a FINDDB_ERROR_STORE.
enum finddb_store_error finddb_last_store_error(void);

// Returns the cause of this thread's latest failure. The text lasts until the next failure.
const char *finddb_last_error(void);

// Returns the library's version, such as "0.1.0".
const char *finddb_version(void);

// Sends warnings to `sink`. With NULL, which is the default, they are dropped. The sink may be
// called on any thread, but never on two at once, and it must not call finddb.
void finddb_on_warning(void (*sink)(void *user_data, const char *message), void *user_data);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FINDDB_H */
