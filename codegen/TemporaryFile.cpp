#include "codegen/TemporaryFile.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace tilefuse {

Expected<TemporaryFile> TemporaryFile::create(StringRef suffix,
                                              StringRef contents) {
  SmallString<128> path;
  int descriptor = -1;
  if (std::error_code code =
          sys::fs::createTemporaryFile("tilefuse", suffix, descriptor, path))
    return createStringError("cannot create a temporary file (check TMPDIR): " +
                             code.message());
  TemporaryFile file{std::string(path)};
  raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  stream << contents;
  stream.close();
  if (std::error_code code = stream.error()) {
    stream.clear_error();
    return createFileError(path, code);
  }
  return file;
}

TemporaryFile::~TemporaryFile() {
  if (!filePath.empty())
    std::ignore = sys::fs::remove(filePath);
}

Expected<std::string> TemporaryFile::read() const {
  auto buffer = MemoryBuffer::getFile(filePath);
  if (!buffer)
    return createFileError(filePath, buffer.getError());
  return (*buffer)->getBuffer().str();
}

} // namespace tilefuse
