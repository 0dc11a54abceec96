#include "runtime/launcher/Module.h"

#include "runtime/launcher/Bundle.h"
#include "runtime/launcher/Reader.h"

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
    return fail(TILEFUSE_INVALID_BUNDLE,
                "the bundle lacks a part of its code for ", target);
  }

  Result<std::unique_ptr<Module>>
  differentiate(const GradientChoice & /*choice*/) override {
    return nullptr;
  }

  std::optional<std::set<std::string>> getTargets() const override {
    std::set<std::string> targets;
    for (const auto &[name, contents] : sections)
      if (const size_t slash = name.find('/'); slash != std::string::npos)
        targets.insert(name.substr(0, slash));
    return targets;
  }

private:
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
