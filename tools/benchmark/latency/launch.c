/* Times tilefuse_launch in turns with cuLaunchKernel. A captured graph tells
 * which kernels tilefuse launches, so both sides start the very same ones. */
#include <cuda.h>
#include <string.h>
#include <tilefuse.h>
#include <time.h>

enum {
  mostTensors = 8,
  mostKernels = 8,
  /* Few enough that the driver's queue never fills. */
  launchesPerTurn = 100
};

#define TRY_CUDA(call)                                                         \
  if ((call) != CUDA_SUCCESS)                                                  \
  return #call " failed"
#define TRY(call)                                                              \
  if ((call) != TILEFUSE_OK)                                                   \
  return tilefuse_last_error()

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The kernels' parameters live as long as `graph`. */
static const char *findKernels(const tilefuse_function *function,
                               const tilefuse_call *call, CUgraph *graph,
                               CUDA_KERNEL_NODE_PARAMS *kernels,
                               size_t *count) {
  CUgraphNode nodes[mostKernels];
  TRY_CUDA(cuStreamBeginCapture(call->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  const tilefuse_status status = tilefuse_launch(function, call);
  TRY_CUDA(cuStreamEndCapture(call->stream, graph));
  TRY(status);
  *count = mostKernels;
  TRY_CUDA(cuGraphGetNodes(*graph, nodes, count));
  for (size_t i = 0; i < *count; ++i) {
    TRY_CUDA(cuGraphKernelNodeGetParams(nodes[i], &kernels[i]));
    if (!kernels[i].func)
      TRY_CUDA(cuKernelGetFunction(&kernels[i].func, kernels[i].kern));
  }
  return NULL;
}

static const char *takeTurns(const tilefuse_function *function,
                             const tilefuse_call *call, int turns, double *ours,
                             double *bare) {
  CUgraph graph = NULL;
  CUDA_KERNEL_NODE_PARAMS kernels[mostKernels] = {0};
  size_t count = 0;
  const char *problem = findKernels(function, call, &graph, kernels, &count);
  if (problem)
    return problem;
  for (int turn = 0; turn < turns; ++turn) {
    double start = now();
    for (int launch = 0; launch < launchesPerTurn; ++launch)
      for (const CUDA_KERNEL_NODE_PARAMS *it = kernels; it < kernels + count;
           ++it)
        TRY_CUDA(cuLaunchKernel(it->func, it->gridDimX, it->gridDimY,
                                it->gridDimZ, it->blockDimX, it->blockDimY,
                                it->blockDimZ, it->sharedMemBytes, call->stream,
                                it->kernelParams, it->extra));
    bare[turn] = (now() - start) / launchesPerTurn;
    TRY_CUDA(cuStreamSynchronize(call->stream));

    start = now();
    for (int launch = 0; launch < launchesPerTurn; ++launch)
      TRY(tilefuse_launch(function, call));
    ours[turn] = (now() - start) / launchesPerTurn;
    TRY_CUDA(cuStreamSynchronize(call->stream));
  }
  TRY_CUDA(cuGraphDestroy(graph));
  return NULL;
}

/* The last of `count` tensors is the result. Gives each turn's seconds for one
 * launch, and returns a message or NULL. */
const char *timeLaunches(const char *source, const DLTensor *const *tensors,
                         size_t count, CUstream stream, int turns, double *ours,
                         double *bare) {
  if (count > mostTensors)
    return "too many tensors";
  tilefuse_value arguments[mostTensors];
  for (size_t i = 0; i + 1 < count; ++i)
    arguments[i] = (tilefuse_value){TILEFUSE_TENSOR, {.tensor = tensors[i]}};
  tilefuse_call call = {.struct_size = sizeof(call),
                        .arguments = arguments,
                        .argument_count = count - 1,
                        .results = &tensors[count - 1],
                        .result_count = 1,
                        .stream = stream};
  tilefuse_module *module = NULL;
  TRY(tilefuse_compile(source, strlen(source), NULL, &module));
  const tilefuse_function *function = tilefuse_function_at(module, 0);
  TRY(tilefuse_workspace_size(function, &call, &call.workspace_size));
  CUdeviceptr workspace = 0;
  TRY_CUDA(cuMemAlloc(&workspace, call.workspace_size + 1));
  call.workspace = (void *)workspace;
  const char *problem = takeTurns(function, &call, turns, ours, bare);
  cuMemFree(workspace);
  tilefuse_free_module(module);
  return problem;
}
