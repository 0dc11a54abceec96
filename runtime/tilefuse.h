/* The C API of tilefuse.
 *
 * Two libraries implement it: libtilefuse compiles graphs and runs them, and
 * libtilefuse_launcher only runs bundles. Every function may be called from any
 * thread at any time, except that a module must not be in use when it is freed.
 *
 *   tilefuse_compile or tilefuse_load_bundle    gives a module
 *   tilefuse_find_function                      gives one of its functions
 *   tilefuse_differentiate                      gives its forward and backward
 *   tilefuse_result_shapes                      says what results to allocate
 *   tilefuse_workspace_size                     says what scratch to allocate
 *   tilefuse_launch                             runs the function
 *
 * Zero each struct that has a `struct_size`, then set that field. An older
 * library accepts a longer struct if the fields that it lacks are zero.
 *
 * Compiles have their own thread, so callers need little stack. Do not fork
 * during one. The child of a fork starts its own pool of CPU threads, and can
 * use a GPU only if the parent had not.
 */
#ifndef TILEFUSE_H
#define TILEFUSE_H

/* DLTensor is laid out alike in DLPack 0.6 and 1.x, so the program's own copy
 * of the header is used where it has one. */
#ifndef DLPACK_DLPACK_H_
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include <tilefuse/dlpack.h>
#endif
#endif

/* NOLINTBEGIN: this is C, and is named like C. */
#include <stddef.h>
#include <stdint.h>

#define TILEFUSE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/*--- Errors ----------------------------------------------------------------*/

/* Later versions may add codes. Treat every code but TILEFUSE_OK as failure.
 *
 * A refused call writes nothing, but one that fails after its first kernel may
 * leave results and updated arguments partly written. Any call can be tried
 * again once the cause is gone. Running out of memory (TILEFUSE_DEVICE_ERROR)
 * and a fatal error inside LLVM (TILEFUSE_COMPILE_ERROR) leak the compile that
 * they interrupt. */
typedef enum tilefuse_status {
  TILEFUSE_OK = 0,
  /* A wrong shape, type, device, pointer or count. Nothing was written. */
  TILEFUSE_INVALID_ARGUMENT = 1,
  /* The call needs more workspace than it was given. Nothing was written. */
  TILEFUSE_WORKSPACE_TOO_SMALL = 2,
  /* No such function, or the file cannot be read. */
  TILEFUSE_NOT_FOUND = 3,
  /* The graph is wrong. The message has the file, the line and the cause. */
  TILEFUSE_COMPILE_ERROR = 4,
  /* The bundle is damaged, or comes from a newer version. */
  TILEFUSE_INVALID_BUNDLE = 5,
  /* No driver, no such device, no code for the device, or no compiler. */
  TILEFUSE_UNAVAILABLE = 6,
  /* The driver or the operating system refused a request, as for memory. */
  TILEFUSE_DEVICE_ERROR = 7,
  /* A kernel met a bad length, page, offset or index. On the CPU it was this
   * call's, which has run. On a GPU it was an earlier call's, and this one has
   * written nothing. */
  TILEFUSE_BAD_DATA = 8
} tilefuse_status;

/* Why this thread's latest failing call failed. Valid until its next one. */
TILEFUSE_API const char *tilefuse_last_error(void);

/* The library's version, as "major.minor.patch". */
TILEFUSE_API const char *tilefuse_version(void);

/*--- Modules ---------------------------------------------------------------*/

typedef struct tilefuse_module tilefuse_module;

typedef struct tilefuse_compile_options {
  size_t struct_size;      /* sizeof(tilefuse_compile_options) */
  const char *source_name; /* the file name in diagnostics; may be NULL */
} tilefuse_compile_options;

/* Checks `size` bytes of graph source. Machine code is made later, when a call
 * first shows the device and the layouts. `options` may be NULL. */
TILEFUSE_API tilefuse_status tilefuse_compile(
    const char *source, size_t size, const tilefuse_compile_options *options,
    tilefuse_module **module);

/* Loads a bundle from memory, which is copied, or from a file. */
TILEFUSE_API tilefuse_status tilefuse_load_bundle(const void *data, size_t size,
                                                  tilefuse_module **module);
TILEFUSE_API tilefuse_status
tilefuse_load_bundle_file(const char *path, tilefuse_module **module);

/* Frees the module and unloads its kernels. Its launches must have finished,
 * and CUDA or HIP graphs that captured them must not be replayed. NULL is
 * ignored. */
TILEFUSE_API void tilefuse_free_module(tilefuse_module *module);

/*--- Functions -------------------------------------------------------------*/

/* A function, and all that is read from it, lives as long as its module. */
typedef struct tilefuse_function tilefuse_function;

typedef enum tilefuse_kind {
  TILEFUSE_TENSOR = 1,
  TILEFUSE_INTEGER = 2, /* an integer or boolean scalar */
  TILEFUSE_FLOAT = 3    /* a floating-point scalar */
} tilefuse_kind;

#define TILEFUSE_DYNAMIC (-1)

/* What a parameter of a backward function is; see tilefuse_differentiate. */
typedef enum tilefuse_role {
  TILEFUSE_NO_ROLE = 0,          /* in every other function */
  TILEFUSE_FORWARD_ARGUMENT = 1, /* pass the forward's argument `origin` */
  TILEFUSE_FORWARD_RESULT = 2,   /* pass the forward's result `origin` */
  TILEFUSE_RESULT_GRADIENT = 3,  /* pass the gradient of result `origin` */
  TILEFUSE_ARGUMENT_GRADIENT = 4 /* receives that of argument `origin` */
} tilefuse_role;

/* An argument or a result as the graph declares it. Later versions may append
 * fields, so use it through the library's pointer. */
typedef struct tilefuse_parameter {
  const char *name;
  int32_t kind;         /* a tilefuse_kind */
  DLDataType dtype;     /* i1 is DLPack's bool: code 6, 8 bits */
  int32_t rank;         /* 0 for a scalar */
  const int64_t *shape; /* `rank` extents, each fixed or TILEFUSE_DYNAMIC */
  int32_t role;         /* a tilefuse_role */
  int32_t origin;
  /* For a result, the argument that it overwrites in place; else -1. */
  int32_t updates;
  /* For a result, an earlier one that always has the same values; else -1. */
  int32_t repeats;
} tilefuse_parameter;

TILEFUSE_API size_t tilefuse_function_count(const tilefuse_module *module);
/* NULL if `index` is out of range. */
TILEFUSE_API const tilefuse_function *
tilefuse_function_at(const tilefuse_module *module, size_t index);
TILEFUSE_API tilefuse_status
tilefuse_find_function(const tilefuse_module *module, const char *name,
                       const tilefuse_function **function);

TILEFUSE_API const char *
tilefuse_function_name(const tilefuse_function *function);
TILEFUSE_API size_t tilefuse_argument_count(const tilefuse_function *function);
TILEFUSE_API size_t tilefuse_result_count(const tilefuse_function *function);
/* Both are NULL if `index` is out of range. */
TILEFUSE_API const tilefuse_parameter *
tilefuse_argument_at(const tilefuse_function *function, size_t index);
TILEFUSE_API const tilefuse_parameter *
tilefuse_result_at(const tilefuse_function *function, size_t index);

/*--- Gradients -------------------------------------------------------------*/

typedef enum tilefuse_gradient_flag {
  /* Keep a norm's output for the backward function, instead of its input. */
  TILEFUSE_MEMORY_SAVING = 1,
  /* Give the same bits on every run. */
  TILEFUSE_DETERMINISTIC = 2
} tilefuse_gradient_flag;

typedef struct tilefuse_gradient_options {
  size_t struct_size; /* sizeof(tilefuse_gradient_options) */
  /* A byte for each argument, not zero if its gradient is wanted. NULL means
   * every floating-point tensor. */
  const uint8_t *arguments;
  /* A byte for each result, not zero if a gradient arrives at it. NULL means
   * every floating-point result. */
  const uint8_t *results;
  uint64_t flags; /* any of tilefuse_gradient_flag */
} tilefuse_gradient_options;

/* Gives a pair of functions that are launched like any other. `forward` takes
 * the arguments of `function`, and gives its results followed by tensors to
 * save. `backward` takes only what it needs, as its parameters' roles say, and
 * gives the wanted gradients in the order of the arguments.
 *
 * Use a backward only with its own forward. What its roles name must not change
 * in between, and all else may be freed. Gradients are overwritten, not added
 * to. One that `repeats` another, as for the two sides of a residual add, is
 * still written: to spare that, differentiate again without its argument.
 *
 * In a module from source, `function` may be one of such a pair, unless it has
 * attention. That gives second derivatives.
 *
 * Equal options give the same pair. A bundle has only the pair that it was
 * compiled with. NULL `options` mean that pair, and for source the defaults. */
TILEFUSE_API tilefuse_status tilefuse_differentiate(
    const tilefuse_function *function, const tilefuse_gradient_options *options,
    const tilefuse_function **forward, const tilefuse_function **backward);

/*--- Calls -----------------------------------------------------------------*/

/* One argument. A scalar is converted to the declared type: an integer must fit
 * it, and may also stand for a floating-point number. */
typedef struct tilefuse_value {
  int32_t kind; /* a tilefuse_kind: which member of `as` is set */
  union {
    const DLTensor *tensor;
    int64_t integer;
    double real;
  } as;
} tilefuse_value;

/* Zero it, then set `struct_size` and the fields that you need. All tensors are
 * on one device, which decides where the function runs. NULL strides mean
 * row-major. A result that `updates` an argument is that argument's memory:
 * pass NULL for it, or the same tensor. The library keeps no pointer into a
 * call after it returns.
 *
 * - From a DLManagedTensorVersioned, pass &managed->dl_tensor. Pinned memory
 *   (kDLCUDAHost, kDLROCMHost) counts as the CPU, and managed memory as its
 *   GPU.
 * - Any strides will do, even negative, or zero in an argument. Data must be
 *   aligned to its element, and may be NULL in an empty tensor.
 * - A result may not share memory with itself, an argument, another result or
 *   the workspace. Strides too irregular to rule that out are refused too.
 *   Interleaved slices of one buffer are allowed.
 * - f8E4M3FN, f8E4M3FNUZ, f8E5M2 and f8E5M2FNUZ have DLPack 1.1's type codes,
 *   10 to 13.
 * - Each concurrent launch needs a workspace of its own, with any contents. */
typedef struct tilefuse_call {
  size_t struct_size; /* sizeof(tilefuse_call) */
  const tilefuse_value *arguments;
  size_t argument_count;
  const DLTensor *const *results; /* allocated by the caller */
  size_t result_count;
  void *workspace; /* on the tensors' device; any alignment */
  size_t workspace_size;
  /* A CUstream or a hipStream_t. NULL is the default one. Unused on the CPU. */
  void *stream;
} tilefuse_call;

/* Writes the extents of all results, one result after another, to `extents`,
 * which has room for `capacity` numbers. Reads only the call's arguments, and
 * not their data pointers. */
TILEFUSE_API tilefuse_status tilefuse_result_shapes(
    const tilefuse_function *function, const tilefuse_call *call,
    int64_t *extents, size_t capacity);

/* The bytes of workspace that launching `call` needs. May compile. */
TILEFUSE_API tilefuse_status tilefuse_workspace_size(
    const tilefuse_function *function, const tilefuse_call *call, size_t *size);

/* Bytes of workspace that are enough for every call on the same device whose
 * extents are at most those of `call`'s arguments, in any layout. Reads only
 * the arguments' shapes, types and devices. May compile every variant. On the
 * CPU, the answer holds for the current thread count. */
TILEFUSE_API tilefuse_status tilefuse_workspace_bound(
    const tilefuse_function *function, const tilefuse_call *call, size_t *size);

/* Compiles and loads what launching `call` needs, and runs nothing. The
 * workspace is not looked at. Prepare again for another CUDA context, and on
 * the CPU for another thread or a larger thread count. */
TILEFUSE_API tilefuse_status tilefuse_prepare(const tilefuse_function *function,
                                              const tilefuse_call *call);

/* Checks the call, then enqueues the function on `call->stream`, or on the CPU
 * runs it to its end. Prepares first if need be; after that it neither
 * allocates nor synchronises, unless it fails with TILEFUSE_BAD_DATA, and on a
 * GPU it takes no lock of tilefuse's.
 *
 * Prepared or not, it can be captured in a CUDA or HIP graph, which keeps the
 * call's addresses, sizes and scalars.
 *
 * It uses the thread's current CUDA context if that is on the tensors' device,
 * else the device's primary one, and leaves the current one unchanged. On AMD
 * it makes the device current for the call, and clears HIP's error for the
 * thread after a failed request. */
TILEFUSE_API tilefuse_status tilefuse_launch(const tilefuse_function *function,
                                             const tilefuse_call *call);

/* Waits for `stream`, then fails with TILEFUSE_BAD_DATA if a kernel on `device`
 * has met bad data that no call has reported yet. */
TILEFUSE_API tilefuse_status tilefuse_synchronize(DLDevice device,
                                                  void *stream);

/*--- The process -----------------------------------------------------------*/

/* Sets `*target` to the name of the best target for `device`, such as
 * "sm_90a", "gfx942" or "host", or fails with the reason why the device is
 * unusable. */
TILEFUSE_API tilefuse_status tilefuse_device_target(DLDevice device,
                                                    const char **target);

/* The number of threads that CPU launches use, the caller's included. Setting 0
 * restores the default: TILEFUSE_NUM_THREADS, else the CPUs that the process
 * may run on. The process has one pool of threads. A call that is small, or
 * finds the pool busy, runs on its own thread alone. */
TILEFUSE_API size_t tilefuse_thread_count(void);
TILEFUSE_API void tilefuse_set_thread_count(size_t count);

typedef enum tilefuse_counter {
  TILEFUSE_COMPILES = 0,   /* variants compiled to machine code */
  TILEFUSE_CACHE_HITS = 1, /* variants found in the memory or disk cache */
  TILEFUSE_LAUNCHES = 2    /* calls of tilefuse_launch that succeeded */
} tilefuse_counter;

/* The count since the process started; 0 for an unknown counter. */
TILEFUSE_API uint64_t tilefuse_read_counter(tilefuse_counter counter);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif /* TILEFUSE_H */
