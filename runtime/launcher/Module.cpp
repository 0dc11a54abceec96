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

  Result<std::unique_ptr<Module>>
  differentiate(const GradientChoice & /*choice*/) override {
    return nullptr;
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

Result<std::unique_ptr<Module>>
Module::create(std::string_view interface, std::unique_ptr<CodeSource> source) {
  Result<Interface> read = readInterface(interface);
  if (read.failed())
    return read.takeStatus();
  std::unique_ptr<Module> module(new Module);
  module->source = std::move(source);
  module->gradients = std::move(read->gradients);
  for (Signature &signature : read->functions)
    module->functions.emplace_back(std::move(signature),
                                   module->functions.size(), *module);
  return module;
}

Result<std::unique_ptr<Module>> Module::fromBundle(std::string_view bytes) {
  Result<Sections> sections = unpackSections(bytes);
  if (sections.failed())
    return sections.takeStatus();
  const std::string interface = std::move((*sections)[interfaceSection]);
  return create(interface,
                std::make_unique<BundleSource>(std::move(*sections)));
}

std::atomic<uint64_t> &getCounter(tilefuse_counter counter) {
  static std::atomic<uint64_t> counters[TILEFUSE_LAUNCHES + 1];
  return counters[counter];
}

} // namespace tilefuse::runtime
