// Modules that compile each variant when a call first needs it.
#include "codegen/Compiler.h"
#include "runtime/jit/Bundler.h"
#include "runtime/jit/Cache.h"
#include "runtime/launcher/Module.h"
#include "runtime/launcher/Reader.h"

namespace tilefuse::runtime {
namespace {

Status toCompileError(llvm::Error error) {
  return {TILEFUSE_COMPILE_ERROR, llvm::toString(std::move(error))};
}

/// The source is parsed only if the cache lacks something.
class JitSource final : public CodeSource {
public:
  JitSource(std::string_view source, std::string sourceName)
      : source(source), sourceName(std::move(sourceName)),
        sourceKey(makeCacheKey({source})) {}

  Result<std::string> getInterface() {
    if (std::optional<Sections> entry = findInCache(sourceKey))
      return (*entry)[interfaceSection];
    TILEFUSE_TRY(parse());
    addToCache(sourceKey, {{interfaceSection, compiler->getInterface()}});
    return compiler->getInterface();
  }

  Result<Code> getCode(size_t function, size_t variant,
                       const std::string &target) override {
    const std::string prefix = getSectionPrefix(target, function, variant);
    const std::string key = makeCacheKey(
        {sourceKey, prefix, Compiler::getToolchainIdentity(target)});
    const std::scoped_lock lock(compiling);
    if (std::optional<Sections> entry = findInCache(key)) {
      if (std::optional<Code> code = findCode(*entry, prefix)) {
        ++getCounter(TILEFUSE_CACHE_HITS);
        return std::move(*code);
      }
    }

    TILEFUSE_TRY(parse());
    llvm::Expected<Code> code =
        compileCode(*compiler, function, variant, target);
    if (!code)
      return toCompileError(code.takeError());
    ++getCounter(TILEFUSE_COMPILES);
    Sections entry;
    addCode(entry, prefix, *code);
    addToCache(key, entry);
    return std::move(*code);
  }

private:
  Status parse() {
    if (compiler)
      return {};
    auto created = Compiler::create(source, sourceName);
    if (!created)
      return toCompileError(created.takeError());
    compiler = std::move(*created);
    return {};
  }

  const std::string source;
  const std::string sourceName;
  const std::string sourceKey;
  std::mutex compiling;
  std::unique_ptr<Compiler> compiler;
};

} // namespace

Result<std::unique_ptr<Module>> compileModule(std::string_view source,
                                              const std::string &sourceName) {
  auto jit = std::make_unique<JitSource>(source, sourceName);
  Result<std::string> interface = jit->getInterface();
  if (interface.failed())
    return interface.takeStatus();
  auto signatures = readInterface(*interface);
  if (signatures.failed())
    return signatures.takeStatus();
  return std::make_unique<Module>(std::move(*signatures), std::move(jit));
}

} // namespace tilefuse::runtime
