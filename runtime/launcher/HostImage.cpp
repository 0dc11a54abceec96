#include "runtime/launcher/HostImage.h"

#include "codegen/host/ImageFormat.h"

#include <cerrno>
#include <cstring>
#include <sys/mman.h>
#include <system_error>

using namespace tilefuse::host;

namespace tilefuse {

/// Moves one record off the front of `bytes`, if it is all there.
template <typename Record>
static bool take(std::string_view &bytes, Record &record) {
  if (bytes.size() < sizeof(record))
    return false;
  std::memcpy(&record, bytes.data(), sizeof(record));
  bytes.remove_prefix(sizeof(record));
  return true;
}

std::unique_ptr<HostImage> HostImage::load(std::string_view bytes,
                                           std::string &problem) {
  auto refuse = [&](const std::string &cause) {
    problem = "the host code " + cause;
    return nullptr;
  };
  ImageHeader header;
  if (!take(bytes, header) || header.magic != ImageHeader::expectedMagic)
    return refuse("is not a tilefuse image");
  if (header.version != ImageHeader::currentVersion ||
      static_cast<uint32_t>(header.level) >= std::size(cpuLevels))
    return refuse("comes from a newer version of tilefuse");
  if (!thisCpuRuns(header.level))
    return refuse(std::string("was compiled for ") +
                  describe(header.level).name + ", but this processor lacks " +
                  describe(header.level).requirement);

  std::unique_ptr<HostImage> image(new HostImage);
  for (uint32_t i = 0; i < header.kernels; ++i) {
    ImageKernel kernel;
    if (!take(bytes, kernel) || kernel.nameBytes > bytes.size() ||
        kernel.offset >= header.codeBytes)
      return refuse("has a damaged table of kernels");
    image->offsets.emplace(bytes.substr(0, kernel.nameBytes), kernel.offset);
    bytes.remove_prefix(kernel.nameBytes);
  }
  if (bytes.size() != header.codeBytes)
    return refuse("has the wrong length");
  if (bytes.empty())
    return image;

  // The pages are never writable and executable at once.
  void *pages = mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages != MAP_FAILED) {
    image->code =
        static_cast<char *>(std::memcpy(pages, bytes.data(), bytes.size()));
    image->codeBytes = bytes.size();
    if (mprotect(pages, bytes.size(), PROT_READ | PROT_EXEC) == 0)
      return image;
  }
  return refuse("cannot be mapped: " + std::generic_category().message(errno));
}

HostImage::~HostImage() {
  if (code)
    munmap(code, codeBytes);
}

HostImage::Kernel HostImage::find(std::string_view name) const {
  auto found = offsets.find(name);
  return found == offsets.end()
             ? nullptr
             : reinterpret_cast<Kernel>(code + found->second);
}

} // namespace tilefuse
