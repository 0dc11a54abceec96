// Changed bytes rarely get past the parser. So most mutations change a word,
// and all its other occurrences, which keeps types in agreement.
#include "dialect/tile/Schedule.h"

#include "llvm/ADT/StringExtras.h"

#include <random>

using namespace llvm;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

namespace {

/// The words of each list can stand for each other.
constexpr StringLiteral sizes =
    "? ? ? 0 1 1 2 3 7 8 16 17 64 80 255 1024 4097 65537 1048576 1073741823 "
    "2147483648 4294967296 1099511627776 4611686018427387904 "
    "9223372036854775807 -1 -9223372036854775808";
constexpr StringLiteral kinds[] = {
    "f16 bf16 f32 f64 f8E4M3FN f8E5M2FNUZ",
    "i1 i8 i16 i32 i64",
    "sum mean max min",
    "eq ne slt sle sgt sge ult uge",
    "addf subf mulf divf remf maximumf minnumf",
    "addi subi muli divsi remui floordivsi ceildivsi andi xori shli shrsi "
    "minsi maxui",
    "exp tanh rsqrt log1p erf sin absf floor",
    "layer_norm rms_norm"};

using Words = std::vector<std::string>;

class Mutator {
public:
  Mutator(StringRef text, unsigned seed) : random(seed) {
    for (bool inShape = false; !text.empty();) {
      // In a shape, `x` is no letter.
      inShape = (inShape || (!words.empty() && words.back() == "<")) &&
                (isDigit(text[0]) || text[0] == '?' || text[0] == 'x');
      const StringRef word = text.take_while([&](char c) {
        return inShape ? isDigit(c) : isAlnum(c) || c == '_' || c == '%';
      });
      words.emplace_back(word.empty() ? text.take_front() : word);
      text = text.drop_front(words.back().size());
    }
  }

  std::string mutate() {
    for (size_t count = 1 + below(3); count > 0; --count) {
      if (const size_t kind = below(8); kind < 5)
        replaceWord();
      else if (kind < 7)
        replaceValue();
      else
        addSchedule();
    }
    // The length chooses the target.
    while (words.size() > 1 && words.back() == " ")
      words.pop_back();
    return join(words, "") + std::string(below(192), ' ');
  }

private:
  size_t below(size_t limit) { return random() % limit; }

  /// Null if no word matches.
  std::string *choose(function_ref<bool(StringRef)> matches) {
    auto found =
        to_vector(make_pointer_range(make_filter_range(words, matches)));
    return found.empty() ? nullptr : found[below(found.size())];
  }

  static SmallVector<StringRef> getPeers(StringRef word) {
    if (word == "?" || all_of(word, isDigit))
      return to_vector(split(sizes, ' '));
    for (StringRef kind : kinds)
      if (is_contained(split(kind, ' '), word))
        return to_vector(split(kind, ' '));
    return {};
  }

  void replaceWord() {
    std::string *word =
        choose([](StringRef word) { return !getPeers(word).empty(); });
    if (!word)
      return;
    const std::string old = *word;
    const SmallVector<StringRef> peers = getPeers(old);
    *word = peers[below(peers.size())];
    if (below(4) > 0)
      replace(words, old, std::string(*word));
  }

  void replaceValue() {
    auto isValue = [](StringRef word) { return word.starts_with("%"); };
    if (std::string *value = choose(isValue))
      *value = *choose(isValue);
  }

  void addSchedule() {
    const auto fields = tilefuse::tile::Schedule::fields();
    const auto &field = fields[below(fields.size())];
    const int64_t value =
        std::clamp<int64_t>(static_cast<int64_t>(below(4) << below(9)),
                            field.lowest, field.highest);
    const std::string setting = field.name.str() + " = " + itostr(value);
    if (auto known = find(words, "schedule"); words.end() - known > 8) {
      *std::find(known, words.end() - 1, "<") += setting + ", ";
      return;
    }
    // The body of the first function opens at the end of a line.
    const Words opening = {"{", "\n"};
    if (auto body = std::ranges::search(words, opening))
      body.front() =
          "attributes {tile.schedule = #tile.schedule<" + setting + ">} {";
  }

  std::mt19937 random;
  Words words;
};

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t most, unsigned seed) {
  if (seed % 4 == 0)
    return LLVMFuzzerMutate(data, size, most);
  auto *text = reinterpret_cast<char *>(data);
  return Mutator({text, size}, seed).mutate().copy(text, most);
}
