// Compiles for x86-64 and links the object into an image.

#include "codegen/Backend.h"
#include "codegen/host/ImageFormat.h"
#include "codegen/host/Kernel.h"

#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Endian.h"

#include <map>

using namespace llvm;
using namespace tilefuse::host;

namespace tilefuse {
namespace {

/// Lays the sections of one object end to end and resolves the references
/// between them, which are all relative.
class ImageLinker {
public:
  explicit ImageLinker(const object::ObjectFile &file) : file(file) {}

  Expected<Binary> link(CpuLevel level) {
    if (Error error = placeSections())
      return error;
    for (object::SectionRef section : file.sections())
      if (Error error = relocate(section))
        return error;

    Binary binary{.format = Binary::Format::HostImage};
    std::string table;
    for (object::ELFSymbolRef symbol : file.symbols()) {
      if (symbol.getELFType() != ELF::STT_FUNC ||
          symbol.getBinding() != ELF::STB_GLOBAL)
        continue;
      StringRef name = cantFail(symbol.getName());
      table += bytesOf(ImageKernel{
          .offset = static_cast<uint32_t>(cantFail(offsetOf(symbol))),
          .nameBytes = static_cast<uint32_t>(name.size())});
      table += name;
      binary.kernels.push_back({.name = name.str()});
    }
    ImageHeader header{.level = level,
                       .kernels = static_cast<uint32_t>(binary.kernels.size()),
                       .codeBytes = static_cast<uint32_t>(code.size())};
    binary.bytes = bytesOf(header) + table + code;
    return binary;
  }

private:
  template <typename Record>
  static std::string bytesOf(const Record &record) {
    return {reinterpret_cast<const char *>(&record), sizeof(record)};
  }

  Error placeSections() {
    for (object::ELFSectionRef section : file.sections()) {
      if (!(section.getFlags() & ELF::SHF_ALLOC) ||
          section.getType() == ELF::SHT_X86_64_UNWIND)
        continue;
      if (section.getFlags() & ELF::SHF_WRITE)
        return createStringError("host code must not have writable data");
      code.resize(alignTo(code.size(), section.getAlignment()));
      starts[section] = code.size();
      code += cantFail(section.getContents());
    }
    return Error::success();
  }

  Expected<uint64_t> offsetOf(object::SymbolRef symbol) {
    object::section_iterator section = cantFail(symbol.getSection());
    if (section == file.section_end() || !starts.contains(*section))
      return createStringError("host code refers to the outside symbol " +
                               cantFail(symbol.getName()));
    return starts[*section] + cantFail(symbol.getValue());
  }

  Error relocate(object::SectionRef relocations) {
    object::section_iterator patched =
        cantFail(relocations.getRelocatedSection());
    if (patched == file.section_end() || !starts.contains(*patched))
      return Error::success();
    for (object::ELFRelocationRef relocation : relocations.relocations()) {
      Expected<uint64_t> target = offsetOf(*relocation.getSymbol());
      if (!target)
        return target.takeError();
      if (relocation.getType() != ELF::R_X86_64_PC32 &&
          relocation.getType() != ELF::R_X86_64_PLT32)
        return createStringError("host code is not position-independent");
      uint64_t place = starts[*patched] + relocation.getOffset();
      support::endian::write32le(
          &code[place], *target + cantFail(relocation.getAddend()) - place);
    }
    return Error::success();
  }

  const object::ObjectFile &file;
  std::map<object::SectionRef, uint64_t> starts;
  std::string code;
};

class HostBackend final : public Backend {
public:
  explicit HostBackend(CpuLevel level)
      : Backend(
            {.triple = "x86_64-unknown-linux-gnu",
             .cpu = level == CpuLevel::Avx2 ? "x86-64-v3" : "x86-64-v4",
             .features = level == CpuLevel::Avx512BFloat ? "+avx512bf16" : ""}),
        level(level) {}

  std::string identity() const override { return describe(level).name; }

  Expected<Binary> emitBinary(const Module &module) const override {
    Expected<std::string> bytes = emitObject(module);
    if (!bytes)
      return bytes.takeError();
    auto file =
        object::ELF64LEObjectFile::create(MemoryBufferRef(*bytes, "kernels"));
    if (!file)
      return file.takeError();
    return ImageLinker(*file).link(level);
  }

private:
  LogicalResult emitKernel(tile::KernelOp kernel,
                           Module &module) const override {
    return emitHostKernel(kernel, module, level);
  }

  CpuLevel level;
};

} // namespace

Expected<std::unique_ptr<Backend>>
createHostBackend(const BackendOptions &options) {
  std::optional<CpuLevel> chosen;
  SmallVector<StringRef> names;
  for (auto [index, info] : enumerate(cpuLevels)) {
    auto level = static_cast<CpuLevel>(index);
    // A machine that runs none of them can still compile for others.
    if (options.hostCpu.empty() ? index == 0 || thisCpuRuns(level)
                                : options.hostCpu == info.name)
      chosen = level;
    names.push_back(info.name);
  }
  if (!chosen)
    return createStringError("unknown host CPU '" + options.hostCpu +
                             "'; expected one of " + join(names, ", "));
  return std::make_unique<HostBackend>(*chosen);
}

} // namespace tilefuse
