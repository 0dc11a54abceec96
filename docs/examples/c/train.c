/* Learns the weight of rms_norm.mlir by gradient descent, with no compiler.
 *
 *   tilefuse compile rms_norm.mlir --target host --grad --wrt weight -o BUNDLE
 */
#include "support.h"

enum { Rows = 3, Width = 4, MaxOperands = 8, MaxExtents = 64 };

/* A function, with all that one launch of it needs. */
typedef struct {
  const tilefuse_function *function;
  tilefuse_value arguments[MaxOperands];
  DLTensor results[MaxOperands];
  const DLTensor *resultPointers[MaxOperands];
  int64_t extents[MaxExtents];
  tilefuse_call call;
} Step;

/* Allocates the results and the workspace, once the arguments are set. */
static void allocate(Step *step) {
  tilefuse_call *call = &step->call;
  *call =
      (tilefuse_call){.struct_size = sizeof *call,
                      .arguments = step->arguments,
                      .argument_count = tilefuse_argument_count(step->function),
                      .results = step->resultPointers,
                      .result_count = tilefuse_result_count(step->function)};
  check(
      tilefuse_result_shapes(step->function, call, step->extents, MaxExtents));
  int64_t *shape = step->extents;
  for (size_t i = 0; i < call->result_count; ++i) {
    const tilefuse_parameter *result = tilefuse_result_at(step->function, i);
    size_t bytes = result->dtype.bits / 8;
    for (int axis = 0; axis < result->rank; ++axis)
      bytes *= shape[axis];
    step->results[i] = describe(malloc(bytes), result->rank, shape);
    step->results[i].dtype = result->dtype;
    step->resultPointers[i] = &step->results[i];
    shape += result->rank;
  }
  check(tilefuse_workspace_size(step->function, call, &call->workspace_size));
  call->workspace = malloc(call->workspace_size);
}

static void release(Step *step) {
  for (size_t i = 0; i < step->call.result_count; ++i)
    free(step->results[i].data);
  free(step->call.workspace);
}

static tilefuse_value pass(const DLTensor *tensor) {
  return (tilefuse_value){TILEFUSE_TENSOR, {.tensor = tensor}};
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s BUNDLE\n", argv[0]);
    return 2;
  }
  tilefuse_module *module = NULL;
  const tilefuse_function *function = NULL;
  Step forward, backward;
  check(tilefuse_load_bundle_file(argv[1], &module));
  check(tilefuse_find_function(module, "rms_norm", &function));
  check(tilefuse_differentiate(function, NULL, &forward.function,
                               &backward.function));

  float xData[Rows * Width] = {1, 2, 3, 4, 5, -5, 5, -5, 3, 1, -2, 0};
  float weightData[Width] = {2, -1, 0.5F, 3};
  float target[Rows * Width], errorData[Rows * Width];
  int64_t xShape[] = {Rows, Width}, weightShape[] = {Width};
  const DLTensor x = describe(xData, 2, xShape);
  const DLTensor weight = describe(weightData, 1, weightShape);
  const DLTensor error = describe(errorData, 2, xShape);
  forward.arguments[0] = pass(&x);
  forward.arguments[1] = pass(&weight);
  allocate(&forward);

  for (size_t i = 0; i < tilefuse_argument_count(backward.function); ++i) {
    const tilefuse_parameter *need = tilefuse_argument_at(backward.function, i);
    if (need->role == TILEFUSE_FORWARD_ARGUMENT)
      backward.arguments[i] = forward.arguments[need->origin];
    else if (need->role == TILEFUSE_FORWARD_RESULT)
      backward.arguments[i] = pass(&forward.results[need->origin]);
    else
      backward.arguments[i] = pass(&error);
  }
  allocate(&backward);

  /* The target comes from the true weight, which is then forgotten. */
  const float *y = forward.results[0].data;
  check(tilefuse_launch(forward.function, &forward.call));
  for (int i = 0; i < Rows * Width; ++i)
    target[i] = y[i];
  for (int i = 0; i < Width; ++i)
    weightData[i] = 0;

  const float *gradient = backward.results[0].data;
  for (int step = 0; step < 100; ++step) {
    check(tilefuse_launch(forward.function, &forward.call));
    for (int i = 0; i < Rows * Width; ++i)
      errorData[i] = y[i] - target[i];
    check(tilefuse_launch(backward.function, &backward.call));
    for (int i = 0; i < Width; ++i)
      weightData[i] -= 0.2F * gradient[i];
  }

  for (int i = 0; i < Width; ++i)
    printf("%.3f%c", weightData[i], i + 1 < Width ? ' ' : '\n');
  release(&forward);
  release(&backward);
  tilefuse_free_module(module);
  return 0;
}
