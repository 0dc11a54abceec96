// Code objects, linked in this process so that compiling needs no ROCm.

#include "codegen/Backend.h"
#include "codegen/TemporaryFile.h"
#include "dialect/tile/Ops.h"

#include "lld/Common/Driver.h"
#include "llvm/BinaryFormat/MsgPackDocument.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ELF.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace llvm;

namespace tilefuse {

/// The metadata note of a code object, in MessagePack.
static Expected<StringRef> findMetadata(StringRef codeObject) {
  auto file = object::ELF64LEFile::create(codeObject);
  if (!file)
    return file.takeError();
  auto segments = file->program_headers();
  if (!segments)
    return segments.takeError();
  StringRef metadata;
  for (const auto &segment : *segments) {
    if (segment.p_type != ELF::PT_NOTE)
      continue;
    Error error = Error::success();
    for (const auto &note : file->notes(segment, error))
      if (note.getType() == ELF::NT_AMDGPU_METADATA)
        metadata = note.getDescAsStringRef(segment.p_align);
    if (error)
      return error;
  }
  return metadata;
}

static Expected<std::vector<KernelResources>>
readResources(StringRef codeObject) {
  Expected<StringRef> metadata = findMetadata(codeObject);
  if (!metadata)
    return metadata.takeError();
  msgpack::Document document;
  if (!document.readFromBlob(*metadata, /*Multi=*/false))
    return createStringError("the code object has no readable metadata");
  std::vector<KernelResources> kernels;
  msgpack::DocNode &list = document.getRoot().getMap()["amdhsa.kernels"];
  for (msgpack::DocNode &node : list.getArray(/*Convert=*/true)) {
    msgpack::MapDocNode &kernel = node.getMap();
    kernels.push_back(
        {.name = kernel[".name"].getString().str(),
         .registers = kernel[".vgpr_count"].getUInt(),
         .spillBytes = kernel[".private_segment_fixed_size"].getUInt()});
  }
  return kernels;
}

namespace {

class AmdgpuBackend final : public Backend {
public:
  // The attributor drops the hidden kernel inputs that nothing reads.
  explicit AmdgpuBackend(const tile::Chip &chip)
      : Backend({.triple = "amdgcn-amd-amdhsa",
                 .cpu = chip.name.str(),
                 .extraPasses = "amdgpu-attributor"}),
        chip(chip) {}

  std::string identity() const override { return chip.name.str(); }

  Expected<Binary> emitBinary(const Module &module) const override {
    Expected<std::string> object = emitObject(module);
    if (!object)
      return object.takeError();
    Expected<std::string> linked = link(*object);
    if (!linked)
      return linked.takeError();
    auto kernels = readResources(*linked);
    if (!kernels)
      return kernels.takeError();
    return Binary{.format = Binary::Format::Hsaco,
                  .bytes = std::move(*linked),
                  .kernels = std::move(*kernels)};
  }

private:
  LogicalResult emitKernel(tile::KernelOp kernel,
                           Module &module) const override {
    // LLVM's default, version 6, would need ROCm 6.3.
    module.setModuleFlag(Module::Error, "amdhsa_code_object_version", 500);
    return Backend::emitKernel(kernel, module);
  }

  static Expected<std::string> link(StringRef object) {
    auto input = TemporaryFile::create("o", object);
    if (!input)
      return input.takeError();
    std::unique_lock lock(optionsMutex());
    static bool canRunAgain = true;
    if (!canRunAgain)
      return createStringError("lld cannot run again after an earlier failure");

    // Writing to a file would make lld install signal handlers.
    std::string linked, problems;
    raw_string_ostream output(linked), errors(problems);
    lld::Result result =
        lld::lldMain({"ld.lld", "-shared", "--no-undefined", "--threads=1",
                      input->path().c_str(), "-o", "-"},
                     output, errors, {{lld::Gnu, &lld::elf::link}});
    canRunAgain = result.canRunAgain;
    if (result.retCode != 0)
      return createStringError("cannot link the code object: " + problems);
    return linked;
  }

  const tile::Chip &chip;
};

} // namespace

std::unique_ptr<Backend> createAmdgpuBackend(const tile::Chip &chip) {
  return std::make_unique<AmdgpuBackend>(chip);
}

} // namespace tilefuse
