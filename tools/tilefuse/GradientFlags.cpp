#include "tools/tilefuse/GradientFlags.h"

#include "dialect/fuse/Graph.h"
#include "dialect/fuse/Ops.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::driver;
using mlir::func::FuncOp;

std::vector<Flag> driver::addGradientFlags(std::vector<Flag> flags) {
  append_range(
      flags,
      std::initializer_list<Flag>{
          {"--grad", "", "Derive a forward and a backward function."},
          {"--wrt", "NAMES",
           "The arguments whose gradients are wanted, as a,b.\n"
           "Default: every floating-point tensor.",
           /*repeats=*/true},
          {"--of", "NAMES",
           "The results at which gradients arrive.\n"
           "Default: every floating-point result.",
           /*repeats=*/true},
          {"--memory-saving", "",
           "Keep a norm's output for the backward function,\n"
           "instead of its input."},
          {"--deterministic", "", "Make gradients repeat bit for bit."}});
  return flags;
}

Error driver::checkGradientFlags(const CommandLine &line) {
  for (const Flag &flag : addGradientFlags({}))
    if (line.has(flag.name) && !line.has("--grad"))
      return usageError(flag.name + " needs --grad");
  return Error::success();
}

/// The positions of the operands that `lists` names, in ascending order.
static Expected<SmallVector<unsigned>>
choose(ArrayRef<std::string> lists, StringRef kind, FuncOp graph,
       ArrayRef<mlir::Type> types, std::string (*getName)(FuncOp, unsigned)) {
  std::vector<std::string> names, wanted;
  SmallVector<unsigned> chosen;
  for (StringRef list : lists)
    append_range(wanted,
                 map_range(split(list, ','), std::mem_fn(&StringRef::str)));
  for (auto [index, type] : enumerate(types)) {
    if (!mlir::getElementTypeOrSelf(type).isFloat() || fuse::isFloat8(type))
      continue;
    names.push_back(getName(graph, index));
    if (wanted.empty() ? isa<mlir::TensorType>(type)
                       : is_contained(wanted, names.back()))
      chosen.push_back(index);
  }
  std::string what =
      ("floating-point " + kind + " of " + graph.getName()).str();
  for (const std::string &name : wanted)
    if (!names.empty() && !is_contained(names, name))
      return unknownChoice(what, name, names);
  if (chosen.empty())
    return createStringError("--grad needs a " + what);
  return chosen;
}

Expected<GradientOptions> driver::chooseGradient(const CommandLine &line,
                                                 FuncOp graph) {
  GradientOptions request{.memorySaving = line.has("--memory-saving"),
                          .deterministic = line.has("--deterministic")};
  if (Error error = choose(line.getAll("--wrt"), "argument", graph,
                           graph.getArgumentTypes(), fuse::getArgumentName)
                        .moveInto(request.arguments))
    return error;
  if (Error error = choose(line.getAll("--of"), "result", graph,
                           graph.getResultTypes(), fuse::getResultName)
                        .moveInto(request.results))
    return error;
  return request;
}
