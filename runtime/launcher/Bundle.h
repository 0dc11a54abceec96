// The container of bundles and cache entries: named byte strings behind a
// version and a checksum. docs/bundles.md gives the layout.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_BUNDLE_H
#define TILEFUSE_RUNTIME_LAUNCHER_BUNDLE_H

#include "runtime/launcher/Status.h"

#include <cstdint>
#include <map>

namespace tilefuse {

constexpr uint32_t bundleVersion = 1;

using Sections = std::map<std::string, std::string>;

std::string packSections(const Sections &sections);
Result<Sections> unpackSections(std::string_view bytes);

/// The section with the signatures and variants of all functions.
constexpr const char *interfaceSection = "interface";

/// The name of the section with one `part` ("plan", "binary" or "assembly") of
/// a compiled variant. Functions and variants go by their positions.
inline std::string getSectionName(std::string_view target, size_t function,
                                  size_t variant, std::string_view part) {
  return concat(target, "/", function, "/", variant, "/", part);
}

Result<std::string> readFile(const std::string &path);

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_LAUNCHER_BUNDLE_H
