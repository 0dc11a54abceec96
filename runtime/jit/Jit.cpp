// Modules that compile each variant when a call first needs it.
#include "codegen/Compiler.h"
#include "lowering/Differentiate.h"
#include "runtime/jit/Bundler.h"
#include "runtime/jit/Cache.h"
#include "runtime/launcher/Module.h"

namespace tilefuse::runtime {
namespace {

Status toCompileError(llvm::Error error) {
  return {TILEFUSE_COMPILE_ERROR, llvm::toString(std::move(error))};
}

GradientOptions toOptions(const GradientChoice &choice) {
  return {llvm::to_vector(choice.arguments), llvm::to_vector(choice.results),
          choice.memorySaving, choice.deterministic};
}

std::string toKey(const GradientChoice &choice) {
  std::string key =
      concat(choice.function, " ", choice.memorySaving, choice.deterministic);
  for (unsigned argument : choice.arguments)
    key += concat(" a", argument);
  for (unsigned result : choice.results)
    key += concat(" r", result);
  return key;
}

/// The source is parsed only if the cache lacks something.
class JitSource final : public CodeSource {
public:
  /// With a `gradient`, the module also has that pair of functions.
  static Result<std::unique_ptr<Module>>
  createModule(std::string_view source, const std::string &sourceName,
               const std::optional<GradientChoice> &gradient) {
    std::unique_ptr<JitSource> jit(new JitSource(source, sourceName, gradient));
    std::optional<Sections> entry = findInCache(jit->sourceKey);
    if (!entry) {
      TILEFUSE_TRY(jit->parse());
      entry = {{interfaceSection, jit->compiler->getInterface()}};
      addToCache(jit->sourceKey, *entry);
    }
    return Module::create((*entry)[interfaceSection], std::move(jit));
  }

  Result<std::unique_ptr<Module>>
  differentiate(const GradientChoice &choice) override {
    return createModule(source, sourceName, choice);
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
  JitSource(std::string_view source, std::string sourceName,
            const std::optional<GradientChoice> &gradient)
      : source(source), sourceName(std::move(sourceName)), gradient(gradient),
        sourceKey(makeCacheKey({source, gradient ? toKey(*gradient) : ""})) {}

  Status parse() {
    if (compiler)
      return {};
    auto created = Compiler::create(source, sourceName);
    if (!created)
      return toCompileError(created.takeError());
    if (gradient)
      if (llvm::Error error = (*created)->differentiate(gradient->function,
                                                        toOptions(*gradient)))
        return toCompileError(std::move(error));
    compiler = std::move(*created);
    return {};
  }

  const std::string source;
  const std::string sourceName;
  const std::optional<GradientChoice> gradient;
  const std::string sourceKey;
  std::mutex compiling;
  std::unique_ptr<Compiler> compiler;
};

} // namespace

Result<std::unique_ptr<Module>> compileModule(std::string_view source,
                                              const std::string &sourceName) {
  return JitSource::createModule(source, sourceName, std::nullopt);
}

} // namespace tilefuse::runtime
