#include "tools/tilefuse/Backward.h"

#include "tools/tilefuse/Launch.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::driver;

static std::vector<uint8_t> mark(ArrayRef<unsigned> positions, size_t count) {
  std::vector<uint8_t> flags(count);
  for (unsigned position : positions)
    flags[position] = 1;
  return flags;
}

Expected<Derivatives> driver::derive(const tilefuse_function *function,
                                     const GradientOptions &request) {
  auto arguments = mark(request.arguments, tilefuse_argument_count(function));
  auto results = mark(request.results, tilefuse_result_count(function));
  tilefuse_gradient_options options = {sizeof(options), arguments.data(),
                                       results.data()};
  if (request.memorySaving)
    options.flags |= TILEFUSE_MEMORY_SAVING;
  if (request.deterministic)
    options.flags |= TILEFUSE_DETERMINISTIC;
  Derivatives pair;
  if (Error error = toError(tilefuse_differentiate(
          function, &options, &pair.forward, &pair.backward)))
    return error;
  return pair;
}

std::vector<Tensor> driver::gatherBackwardArguments(
    const tilefuse_function *backward, const GradientOptions &request,
    ArrayRef<Tensor> arguments, ArrayRef<Tensor> results,
    ArrayRef<Tensor> incoming) {
  std::vector<Tensor> tensors;
  for (size_t index : seq(tilefuse_argument_count(backward))) {
    const tilefuse_parameter &parameter =
        *tilefuse_argument_at(backward, index);
    unsigned origin = parameter.origin;
    if (parameter.role == TILEFUSE_FORWARD_ARGUMENT)
      tensors.push_back(arguments[origin]);
    else if (parameter.role == TILEFUSE_FORWARD_RESULT)
      tensors.push_back(results[origin]);
    else
      tensors.push_back(
          incoming[find(request.results, origin) - request.results.begin()]);
  }
  return tensors;
}
