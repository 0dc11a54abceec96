#ifndef TILEFUSE_CODEGEN_TEMPORARYFILE_H
#define TILEFUSE_CODEGEN_TEMPORARYFILE_H

#include "llvm/Support/Error.h"

#include <string>
#include <utility>

namespace tilefuse {

/// A private file for an assembler or a linker, removed with this object.
/// Unlike LLVM's TempFile, it installs no signal handler.
class TemporaryFile {
public:
  static llvm::Expected<TemporaryFile> create(llvm::StringRef suffix,
                                              llvm::StringRef contents = {});
  TemporaryFile(TemporaryFile &&other) noexcept
      : filePath(std::exchange(other.filePath, {})) {}
  ~TemporaryFile();

  const std::string &path() const { return filePath; }
  llvm::Expected<std::string> read() const;

private:
  explicit TemporaryFile(std::string path) : filePath(std::move(path)) {}

  std::string filePath;
};

} // namespace tilefuse

#endif
