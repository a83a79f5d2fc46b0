/* The C interface of libferrule_runtime: loads a compiled model and runs it. It only ever grows: no later
 * release changes a function, a number or the layout of a struct that is here.
 *
 * A loaded model never changes, so any number of threads may run it at once. A session takes its runs in
 * turn. */
#ifndef FERRULE_FERRULE_H
#define FERRULE_FERRULE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming, performance-enum-size): this is C. */

typedef enum ferrule_status {
  FERRULE_OK = 0,
  FERRULE_ERROR_VALUE = 1,       /* A wrong shape or argument. */
  FERRULE_ERROR_TYPE = 2,        /* A wrong dtype, or a wrong number of inputs. */
  FERRULE_ERROR_INDEX = 3,       /* An index in the data is out of range. */
  FERRULE_ERROR_UNSUPPORTED = 4, /* Such as a model for a CPU or GPU that is not here. */
  FERRULE_ERROR_FORMAT = 5,      /* A damaged or foreign file. */
  FERRULE_ERROR_FILE = 6,
  FERRULE_ERROR_MEMORY = 7,
  FERRULE_ERROR_INTERNAL = 8 /* A bug in Ferrule, or an exception from a registered function. */
} ferrule_status;

typedef enum ferrule_dtype {
  FERRULE_NONE = 0, /* Of an input that is left out, and of a port that takes no tensor. */
  FERRULE_BOOL = 1, /* One byte, 0 or 1. */
  FERRULE_I8 = 2,
  FERRULE_I16 = 3,
  FERRULE_I32 = 4,
  FERRULE_I64 = 5,
  FERRULE_U8 = 6,
  FERRULE_U16 = 7,
  FERRULE_U32 = 8,
  FERRULE_U64 = 9,
  FERRULE_F16 = 10,
  FERRULE_BF16 = 11,
  FERRULE_F32 = 12,
  FERRULE_F64 = 13
} ferrule_dtype;

/* A dense row-major array in the host's memory, aligned to the size of an element. */
typedef struct ferrule_tensor {
  void* data;
  ferrule_dtype dtype;
  int32_t rank;
  const int64_t* shape;
} ferrule_tensor;

/* An input or output. It lives as long as its model. Later releases may add fields at the end. */
typedef struct ferrule_port {
  const char* name;
  const char* type; /* As the text form writes it: f32[batch, 3]. */
  ferrule_dtype dtype;
  int32_t rank;         /* -1 if it is open, or the port takes no tensor. */
  const int64_t* shape; /* -1 for each size that is open. */
  int32_t is_optional;
} ferrule_port;

typedef struct ferrule_model ferrule_model;
typedef struct ferrule_results ferrule_results;

/* A flag for loading: skip the checksums of the weights. */
#define FERRULE_SKIP_WEIGHT_CHECKS 1u
/* A flag for ferrule_load: use the weights in the file's own pages, which processes then share. While the
 * model lives, replace the file only by renaming another over it. */
#define FERRULE_MAP_WEIGHTS 2u

/* NOLINTEND(modernize-use-using, readability-identifier-naming, performance-enum-size) */

/* Such as "0.1.0". */
const char* ferrule_version(void);

/* Why this thread's last call failed. The text lasts until its next failure. */
const char* ferrule_last_error(void);

/* The bytes in one element, or 0 if there is no such dtype. */
size_t ferrule_dtype_size(ferrule_dtype dtype);

/* Reads a .frl file, and keeps no hold on it. It is native code, so load only what you trust. With 0 threads,
 * a run uses every core that the process may. On failure *model is null. */
ferrule_status ferrule_load(const char* path, int32_t threads, uint32_t flags, ferrule_model** model);
/* The same for a file's bytes, which it copies. */
ferrule_status ferrule_load_memory(const void* bytes, size_t size, int32_t threads, uint32_t flags,
                                   ferrule_model** model);
/* The same model with a state of its own, such as a key-value cache. `sources` has, for each input, the
 * number of the output that is its next value, or -1. If it is null, they are paired by name. The session
 * keeps those outputs to itself, and those inputs may be left out. Run it and free it as a model. It may
 * outlive the one that it came from. */
ferrule_status ferrule_session(const ferrule_model* model, const int32_t* sources, ferrule_model** session);
/* No run may be under way. Results outlive their model. Null is ignored. */
void ferrule_model_free(ferrule_model* model);

size_t ferrule_input_count(const ferrule_model* model);
size_t ferrule_output_count(const ferrule_model* model);
/* Null if there are not so many. */
const ferrule_port* ferrule_input(const ferrule_model* model, size_t index);
const ferrule_port* ferrule_output(const ferrule_model* model, size_t index);

/* Takes a tensor for each input, in order, and only reads them. On failure *results is null. */
ferrule_status ferrule_run(const ferrule_model* model, const ferrule_tensor* inputs, size_t input_count,
                           ferrule_results** results);
/* Fills the caller's tensors instead. They must have the outputs' dtypes and shapes, and overlap nothing. */
ferrule_status ferrule_run_into(const ferrule_model* model, const ferrule_tensor* inputs, size_t input_count,
                                const ferrule_tensor* outputs, size_t output_count);

/* An output, to be read until the results are freed. Null if there are not so many. */
const ferrule_tensor* ferrule_result(const ferrule_results* results, size_t index);
/* Null is ignored. */
void ferrule_results_free(ferrule_results* results);

#ifdef __cplusplus
}
#endif

#endif
