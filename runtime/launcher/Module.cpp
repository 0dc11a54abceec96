#include "runtime/launcher/Module.h"

#include "runtime/launcher/Bundle.h"
#include "runtime/launcher/Reader.h"

#include <set>

namespace tilefuse::runtime {
namespace {

class BundleSource final : public CodeSource {
public:
  explicit BundleSource(Sections sections) : sections(std::move(sections)) {}

  Result<Code> getCode(size_t function, size_t variant,
                       const std::string &target) override {
    if (std::optional<Code> code =
            findCode(sections, getSectionPrefix(target, function, variant)))
      return std::move(*code);
    return fail(TILEFUSE_UNAVAILABLE, "the device needs code for ", target,
                ", but the bundle holds ", listTargets());
  }

private:
  std::string listTargets() const {
    std::set<std::string> targets;
    for (const auto &[name, contents] : sections)
      if (const size_t slash = name.find('/'); slash != std::string::npos)
        targets.insert(name.substr(0, slash));
    std::string text;
    for (const std::string &target : targets)
      text += concat(text.empty() ? "" : ", ", target);
    return text.empty() ? "none" : text;
  }

  const Sections sections;
};

} // namespace

Module::Module(std::vector<Signature> signatures,
               std::unique_ptr<CodeSource> source)
    : source(std::move(source)) {
  for (Signature &signature : signatures)
    functions.emplace_back(std::move(signature), functions.size(),
                           *this->source);
}

Result<std::unique_ptr<Module>> Module::fromBundle(std::string_view bytes) {
  Result<Sections> sections = unpackSections(bytes);
  if (sections.failed())
    return sections.takeStatus();
  auto signatures = readInterface((*sections)[interfaceSection]);
  if (signatures.failed())
    return signatures.takeStatus();
  return std::make_unique<Module>(
      std::move(*signatures),
      std::make_unique<BundleSource>(std::move(*sections)));
}

std::atomic<uint64_t> &getCounter(tilefuse_counter counter) {
  static std::atomic<uint64_t> counters[TILEFUSE_LAUNCHES + 1];
  return counters[counter];
}

} // namespace tilefuse::runtime
