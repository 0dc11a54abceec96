#include "dialect/fuse/Limits.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace tilefuse;

constexpr size_t maxMebibytes = 8;
constexpr int maxDepth = 64;
constexpr size_t maxWordLength = 1000;
constexpr int maxAliasWeight = 1000;
constexpr int maxOps = 10000;
constexpr unsigned maxOperands = 1000;

namespace {
/// Sees a source's words and brackets in order. Each method gives the reason
/// to refuse the source, if it finds one.
class Scanner {
public:
  std::optional<std::string> seeMark(char mark) {
    if (StringRef(")]}>").contains(mark))
      depth -= depth > 0;
    if (!StringRef("([{<").contains(mark))
      return std::nullopt;
    if (++depth > maxDepth)
      return llvm::formatv("brackets nest more than {0} deep", maxDepth);
    return addWeight(1);
  }

  std::optional<std::string> seeWord(StringRef word, StringRef rest) {
    if (word.size() > maxWordLength)
      return llvm::formatv("a name or a number has more than {0} characters",
                           maxWordLength);
    // Their expressions nest without brackets.
    if (word == "affine_map" || word == "affine_set")
      return llvm::formatv("a graph has no use for an {0}", word);
    // Each element of a literal would take all those bits.
    if (const StringRef stem = word.rtrim("0123456789");
        word.size() - stem.size() > 3 &&
        llvm::is_contained({"i", "si", "ui"},
                           stem.substr(stem.rfind('x') + 1)) &&
        llvm::isAlnum(word.front()))
      return "a graph has no use for integers of more than 64 bits";
    // The parser makes room for as many results as `%name#N` implies.
    if (uint64_t index = 0; word.starts_with("#") &&
                            llvm::to_integer(word.drop_front(), index, 10) &&
                            index >= maxOperands)
      return llvm::formatv("no op has a result {0}", word);

    if (word == "func.func" || word == "module")
      defined = {};
    if (!word.starts_with("#") && !word.starts_with("!"))
      return std::nullopt;
    if (depth == 0 && rest.ltrim().starts_with("="))
      defined = word;
    return addWeight(word == defined ? 1 : weights.lookup(word));
  }

private:
  /// Aliases that use aliases can double a type with each line.
  std::optional<std::string> addWeight(int weight) {
    if (defined.empty() || (weights[defined] += weight) <= maxAliasWeight)
      return std::nullopt;
    return llvm::formatv("{0} stands for more than {1} brackets and aliases",
                         defined, maxAliasWeight);
  }

  int depth = 0;
  /// The alias whose definition is being read.
  StringRef defined;
  llvm::StringMap<int> weights;
};
} // namespace

/// Takes a word with its sigil, if one is next.
static StringRef takeWord(StringRef &rest) {
  const bool hasSigil = StringRef("#!%@^").contains(rest.front());
  const StringRef tail = rest.drop_front(hasSigil).take_while([&](char c) {
    return llvm::isAlnum(c) || StringRef(hasSigil ? "_.$-" : "_.$").contains(c);
  });
  // A sigil's word may hold a minus, but not that of an arrow.
  size_t size = hasSigil + tail.size();
  size -= tail.ends_with("-") && rest.substr(size).starts_with(">");
  const StringRef word = rest.take_front(size);
  rest = rest.drop_front(size);
  return word;
}

llvm::Error fuse::checkSourceSize(StringRef source, StringRef fileName) {
  if (source.size() <= maxMebibytes << 20)
    return llvm::Error::success();
  return llvm::createStringError(llvm::formatv(
      "{0}:1:1: error: the source has {1} bytes, but the limit is {2} MiB",
      fileName, source.size(), maxMebibytes));
}

LogicalResult fuse::checkText(const llvm::SourceMgr &sources,
                              MLIRContext &context) {
  const llvm::MemoryBuffer &buffer = *sources.getMemoryBuffer(1);
  Scanner scanner;
  for (StringRef rest = buffer.getBuffer(); !rest.empty();) {
    const SMLoc place = SMLoc::getFromPointer(rest.data());
    std::optional<std::string> problem;
    if (rest.starts_with("//")) {
      rest = rest.substr(rest.find_first_of("\n\r"));
    } else if (rest.consume_front("\"")) {
      while (!rest.empty() && !rest.consume_front("\""))
        rest = rest.substr(rest.front() == '\\' ? 2 : 1);
    } else if (const StringRef word = takeWord(rest); !word.empty()) {
      problem = scanner.seeWord(word, rest);
    } else if (!rest.consume_front("->")) {
      problem = scanner.seeMark(rest.front());
      rest = rest.drop_front();
    }
    if (problem) {
      auto [line, column] = sources.getLineAndColumn(place);
      return emitError(FileLineColLoc::get(&context,
                                           buffer.getBufferIdentifier(), line,
                                           column),
                       *problem);
    }
  }
  return success();
}

LogicalResult fuse::checkCounts(Block &parsed) {
  int ops = 0;
  const WalkResult walked =
      parsed.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        if (++ops > maxOps)
          return emitError(op->getLoc(), "the source has more than ")
                 << maxOps << " ops";
        if (op->getNumOperands() > maxOperands)
          return emitError(op->getLoc(), "the op has more than ")
                 << maxOperands << " operands";
        if (auto graph = dyn_cast<func::FuncOp>(op);
            graph &&
            graph.getNumArguments() + graph.getNumResults() > maxOperands)
          return emitError(op->getLoc(), "the function has more than ")
                 << maxOperands << " arguments and results";
        return WalkResult::advance();
      });
  return failure(walked.wasInterrupted());
}
