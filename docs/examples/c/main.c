/* Runs rms_norm.mlir, or a bundle made from it, on the CPU. */
#include "support.h"

#include <string.h>

static tilefuse_module *load(const char *path) {
  tilefuse_module *module = NULL;
  const char *suffix = strrchr(path, '.');
  if (!suffix || strcmp(suffix, ".mlir") != 0) {
    check(tilefuse_load_bundle_file(path, &module));
    return module;
  }

  static char source[1 << 16];
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    exit(1);
  }
  const size_t size = fread(source, 1, sizeof source, file);
  fclose(file);
  const tilefuse_compile_options options = {.struct_size = sizeof options,
                                            .source_name = path};
  check(tilefuse_compile(source, size, &options, &module));
  return module;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s GRAPH.mlir|BUNDLE\n", argv[0]);
    return 2;
  }
  tilefuse_module *module = load(argv[1]);
  const tilefuse_function *function = NULL;
  check(tilefuse_find_function(module, "rms_norm", &function));

  float xData[] = {1, 2, 3, 4, 5, -5, 5, -5};
  float weightData[] = {1, 1, 1, 2};
  int64_t xShape[] = {2, 4}, weightShape[] = {4};
  const DLTensor x = describe(xData, 2, xShape);
  const DLTensor weight = describe(weightData, 1, weightShape);
  const tilefuse_value arguments[] = {{TILEFUSE_TENSOR, {.tensor = &x}},
                                      {TILEFUSE_TENSOR, {.tensor = &weight}}};
  tilefuse_call call = {
      .struct_size = sizeof call, .arguments = arguments, .argument_count = 2};

  int64_t yShape[2];
  check(tilefuse_result_shapes(function, &call, yShape, 2));
  float *yData = malloc(sizeof(float) * yShape[0] * yShape[1]);
  const DLTensor y = describe(yData, 2, yShape);
  const DLTensor *results[] = {&y};
  call.results = results;
  call.result_count = 1;

  check(tilefuse_workspace_size(function, &call, &call.workspace_size));
  call.workspace = malloc(call.workspace_size);
  check(tilefuse_launch(function, &call));

  for (int64_t i = 0; i < yShape[0] * yShape[1]; ++i)
    printf("%.4f%c", yData[i], (i + 1) % yShape[1] ? ' ' : '\n');
  free(call.workspace);
  free(yData);
  tilefuse_free_module(module);
  return 0;
}
