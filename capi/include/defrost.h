// libdefrost runs TensorFlow graphs and ONNX models on the CPU.
//
// Errors. A function that can fail returns NULL on success, and otherwise an error that you free. Then each handle that
// it should have made is NULL. A NULL argument is an error unless its function allows it, or it is an array of no items.
// No function aborts or unwinds.
//
// Ownership. You own each handle that a function gives you, and free it once with the function for its type, in any
// order: a session keeps its model alive. Freeing NULL does nothing. A const pointer that a handle gives out is valid
// until that handle is freed. Arguments are not kept, except for the memory under defrost_tensor_over.
//
// Pointers. Each that is not NULL must be aligned for its type, and valid for the count that comes with it. Names and
// paths are UTF-8 with a NUL at the end.
//
// Threads. Any handle may be used by several threads at once, as long as none frees it meanwhile. Runs of one session
// take turns, so give each thread a session of its own. Sessions of one model share its weights. A thread that calls
// the library should have 2 MiB of stack.

#ifndef DEFROST_H
#define DEFROST_H

// Written by cbindgen from capi/src. `cargo test -p defrost-capi` brings it up to date.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Stops the runs of the sessions that it was given to.
typedef struct defrost_cancellation defrost_cancellation;

// Why a call has failed.
typedef struct defrost_error defrost_error;

// A loaded model. It has its own copy of its files, so they may change or go.
typedef struct defrost_model defrost_model;

// Runs a model, and keeps its memory, its threads and the model's variables from run to run.
typedef struct defrost_session defrost_session;

// An array of numbers or strings, in row-major order.
typedef struct defrost_tensor defrost_tensor;

// The class of an error. Later versions may add more.
typedef int32_t defrost_error_kind_t;

// The type of a tensor's elements. The numbers are ONNX's.
typedef int32_t defrost_dtype;

// An input or an output of a model.
typedef struct defrost_port {
    // The name by which to feed or fetch it.
    const char *name;
    defrost_dtype dtype;
    // Whether it is an input that need not be fed.
    bool has_default;
    // The number of axes, or -1 if that is unknown.
    int64_t rank;
    // The size of each axis, or -1 for a dynamic one.
    const int64_t *shape;
} defrost_port;

// All zeros are the defaults.
typedef struct defrost_session_options {
    // The most threads that one run uses. 0 is one for each core.
    size_t threads;
    // The longest that one run may take. 0 is no limit.
    uint64_t timeout_ms;
    // The seed of the model's random operators.
    uint64_t seed;
    // May be NULL.
    const struct defrost_cancellation *cancellation;
} defrost_session_options;

// No error.
#define DEFROST_OK 0

// A file could not be read.
#define DEFROST_ERROR_IO 1

// The model is damaged, or one of its nodes can't work on the values that reach it.
#define DEFROST_ERROR_INVALID 2

// The model needs something that defrost does not have.
#define DEFROST_ERROR_UNSUPPORTED 3

// An argument is wrong: NULL, or a name, a type or a shape that does not fit.
#define DEFROST_ERROR_INPUT 4

// A limit on memory or size was passed.
#define DEFROST_ERROR_LIMIT 5

// The run took longer than its session's timeout.
#define DEFROST_ERROR_TIMED_OUT 6

// The run was stopped through its session's cancellation.
#define DEFROST_ERROR_CANCELLED 7

// A fault of the library. Free the session that it has happened in.
#define DEFROST_ERROR_INTERNAL 8

// Any type that this API has no tensors of, such as a sequence, or one that is not known before the run.
#define DEFROST_OTHER 0

#define DEFROST_FLOAT32 1

#define DEFROST_UINT8 2

#define DEFROST_INT8 3

#define DEFROST_UINT16 4

#define DEFROST_INT16 5

#define DEFROST_INT32 6

#define DEFROST_INT64 7

// Byte strings of any length.
#define DEFROST_STRING 8

// One byte, which is 0 or 1.
#define DEFROST_BOOL 9

#define DEFROST_FLOAT16 10

#define DEFROST_FLOAT64 11

#define DEFROST_UINT32 12

#define DEFROST_UINT64 13

#define DEFROST_COMPLEX64 14

#define DEFROST_COMPLEX128 15

#define DEFROST_BFLOAT16 16

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as `0.2.0`.
const char *defrost_version(void);

// The error's class. That of NULL is DEFROST_OK.
defrost_error_kind_t defrost_error_kind(const struct defrost_error *error);

// Names the file, the node and the cause. That of NULL is empty.
const char *defrost_error_message(const struct defrost_error *error);

void defrost_error_free(struct defrost_error *error);

// Loads a frozen graph, a SavedModel's folder or an ONNX model. The format is told by its content.
struct defrost_error *defrost_model_load(const char *path, struct defrost_model **model);

// Loads a model from the contents of its file, which are copied.
struct defrost_error *defrost_model_from_bytes(const void *bytes, size_t size, struct defrost_model **model);

// Gives a SavedModel under another signature than `serving_default`. The two share their weights.
struct defrost_error *defrost_model_signature(const struct defrost_model *model,
                                              const char *name,
                                              struct defrost_model **other);

// Gives the array of the inputs that the model's outputs depend on.
struct defrost_error *defrost_model_inputs(const struct defrost_model *model,
                                           const struct defrost_port **ports,
                                           size_t *count);

// Gives the array of the model's outputs. A frozen graph declares none, so these are the likely ones.
struct defrost_error *defrost_model_outputs(const struct defrost_model *model,
                                            const struct defrost_port **ports,
                                            size_t *count);

void defrost_model_free(struct defrost_model *model);

// Starts a session with fresh variables. `options` may be NULL.
struct defrost_error *defrost_session_new(const struct defrost_model *model,
                                          const struct defrost_session_options *options,
                                          struct defrost_session **session);

// Does now what the first run would: prepares the graph, packs the weights and fills the tables.
struct defrost_error *defrost_session_prepare(const struct defrost_session *session);

// Feeds the inputs, and computes the tensors with the output names. Any tensor of the graph may be named on either side.
//
// `outputs` must have room for `output_count` handles. You own them, and later runs don't change them.
struct defrost_error *defrost_session_run(const struct defrost_session *session,
                                          const char *const *input_names,
                                          const struct defrost_tensor *const *inputs,
                                          size_t input_count,
                                          const char *const *output_names,
                                          struct defrost_tensor **outputs,
                                          size_t output_count);

void defrost_session_free(struct defrost_session *session);

// Makes a cancellation that is not set.
struct defrost_error *defrost_cancellation_new(struct defrost_cancellation **cancellation);

// With true, stops the runs in progress before their next operator, and all later ones. With false, lets them run again.
struct defrost_error *defrost_cancellation_set(const struct defrost_cancellation *cancellation,
                                               bool is_cancelled);

void defrost_cancellation_free(struct defrost_cancellation *cancellation);

// Makes a tensor of numbers over your memory, which is not copied. `size` is in bytes, and must fit the shape.
//
// Keep the memory valid until the tensor is freed. Each run reads what it holds then, so you may change it between runs,
// but not during one. The library never writes to it, and no result refers to it.
struct defrost_error *defrost_tensor_over(defrost_dtype dtype,
                                          const int64_t *shape,
                                          size_t rank,
                                          const void *data,
                                          size_t size,
                                          struct defrost_tensor **tensor);

// Makes a tensor of `count` strings, which are copied. If `lengths` is NULL, each ends at its first NUL.
struct defrost_error *defrost_tensor_from_strings(const int64_t *shape,
                                                  size_t rank,
                                                  const char *const *strings,
                                                  const size_t *lengths,
                                                  size_t count,
                                                  struct defrost_tensor **tensor);

// Gives a tensor's type, and the array of its sizes.
struct defrost_error *defrost_tensor_type(const struct defrost_tensor *tensor,
                                          defrost_dtype *dtype,
                                          const int64_t **shape,
                                          size_t *rank);

// Gives a tensor's numbers without a copy, and how many they are. Fails unless they are of type `dtype`.
struct defrost_error *defrost_tensor_data(const struct defrost_tensor *tensor,
                                          defrost_dtype dtype,
                                          const void **data,
                                          size_t *count);

// Gives the string at a row-major index. A NUL follows it, which `length` does not count.
struct defrost_error *defrost_tensor_string(const struct defrost_tensor *tensor,
                                            size_t index,
                                            const char **string,
                                            size_t *length);

void defrost_tensor_free(struct defrost_tensor *tensor);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DEFROST_H */
