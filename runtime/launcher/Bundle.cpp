#include "runtime/launcher/Bundle.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace tilefuse::runtime {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "TILEFUSE";

constexpr std::pair<const char *, std::string Code::*> codeParts[] = {
    {"plan", &Code::plan},
    {"binary", &Code::binary},
    {"assembly", &Code::assembly}};

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t sectionCount;
  /// Of all that follows the header.
  uint64_t size;
  uint64_t checksum;
};

void appendSized(std::string &bytes, std::string_view piece) {
  const uint64_t size = piece.size();
  bytes.append(reinterpret_cast<const char *>(&size), sizeof size);
  bytes.append(piece);
}

bool takeSized(std::string_view &bytes, std::string &piece) {
  uint64_t size = 0;
  if (bytes.size() < sizeof size)
    return false;
  std::memcpy(&size, bytes.data(), sizeof size);
  bytes.remove_prefix(sizeof size);
  if (bytes.size() < size)
    return false;
  piece = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return true;
}

uint64_t computeChecksum(std::string_view body) {
  return XXH64(body.data(), body.size(), /*seed=*/0);
}

} // namespace

std::string packSections(const Sections &sections) {
  std::string body;
  for (const auto &[name, contents] : sections) {
    appendSized(body, name);
    appendSized(body, contents);
  }
  Header header{{},
                bundleVersion,
                static_cast<uint32_t>(sections.size()),
                body.size(),
                computeChecksum(body)};
  magic.copy(header.magic, sizeof header.magic);
  return std::string(reinterpret_cast<const char *>(&header), sizeof header) +
         body;
}

Result<Sections> unpackSections(std::string_view bytes) {
  auto refuse = [](const auto &...parts) {
    return fail(TILEFUSE_INVALID_BUNDLE, parts...);
  };
  if (!bytes.starts_with(magic))
    return refuse("not a tilefuse bundle");
  Header header{};
  if (bytes.size() < sizeof header)
    return refuse("the bundle is truncated within its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  bytes.remove_prefix(sizeof header);
  if (header.version > bundleVersion)
    return refuse("the bundle has format ", header.version,
                  ", but this tilefuse reads formats up to ", bundleVersion,
                  "; use a newer tilefuse, or compile the bundle again");
  if (bytes.size() != header.size)
    return refuse("the bundle is ",
                  bytes.size() < header.size ? "truncated" : "too long",
                  ": expected ", header.size, " bytes after its header, got ",
                  bytes.size());
  if (computeChecksum(bytes) != header.checksum)
    return refuse("the bundle is damaged: its checksum does not match");

  Sections sections;
  std::string name;
  while (takeSized(bytes, name) && takeSized(bytes, sections[name]))
    if (bytes.empty() && sections.size() == header.sectionCount &&
        header.version != 0)
      return sections;
  return refuse("the bundle is damaged: its sections do not match its header");
}

void addCode(Sections &sections, const std::string &prefix, Code code) {
  for (const auto &[name, part] : codeParts)
    if (!(code.*part).empty())
      sections[prefix + name] = std::move(code.*part);
}

std::optional<Code> findCode(const Sections &sections,
                             const std::string &prefix) {
  Code code;
  for (const auto &[name, part] : codeParts)
    if (auto found = sections.find(prefix + name); found != sections.end())
      code.*part = found->second;
  if (code.plan.empty())
    return std::nullopt;
  return code;
}

std::string readAll(int file, std::string &bytes) {
  struct stat facts{};
  if (file < 0 || fstat(file, &facts) != 0)
    return std::generic_category().message(errno);
  if (!S_ISREG(facts.st_mode))
    return "not a regular file";
  if (facts.st_size > maxBundleSize)
    return "larger than any bundle";
  bytes.resize(facts.st_size);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t got = read(file, &bytes[done], bytes.size() - done);
    if (got > 0)
      done += got;
    else if (got == 0)
      bytes.resize(done);
    else if (errno != EINTR)
      return std::generic_category().message(errno);
  }
  return "";
}

Result<std::string> readFile(const std::string &path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const std::unique_ptr<const int, void (*)(const int *)> closer(
      file < 0 ? nullptr : &file, [](const int *open) { close(*open); });
  std::string bytes;
  if (const std::string problem = readAll(file, bytes); !problem.empty())
    return fail(TILEFUSE_NOT_FOUND, "cannot read ", path, ": ", problem);
  return bytes;
}

} // namespace tilefuse::runtime
