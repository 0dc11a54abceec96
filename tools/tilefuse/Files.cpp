#include "tools/tilefuse/Files.h"

#include "tools/tilefuse/CommandLine.h"

#include "llvm/Support/FileSystem.h"

using namespace llvm;
using namespace tilefuse;

Error driver::cannotRead(StringRef path, Error cause) {
  return createStringError("cannot read '" + path +
                           "': " + toString(std::move(cause)));
}

Expected<std::unique_ptr<MemoryBuffer>> driver::readFile(StringRef path) {
  auto buffer = MemoryBuffer::getFileOrSTDIN(path, /*IsText=*/false,
                                             /*RequiresNullTerminator=*/false);
  if (!buffer)
    return cannotRead(path, errorCodeToError(buffer.getError()));
  return std::move(*buffer);
}

/// A raw_fd_ostream aborts the process if it dies with an error still set.
static Error writeAndCheck(raw_fd_ostream &stream,
                           function_ref<Error(raw_ostream &)> write) {
  Error error = write(stream);
  stream.flush();
  std::error_code code = stream.error();
  stream.clear_error();
  return joinErrors(std::move(error), errorCodeToError(code));
}

static Error replaceFile(StringRef path,
                         function_ref<Error(raw_ostream &)> write) {
  if (path == "-")
    return writeAndCheck(outs(), write);
  // Renaming over a device, a pipe or a link would replace the thing itself.
  if (sys::fs::is_symlink_file(path) ||
      (sys::fs::exists(path) && !sys::fs::is_regular_file(path))) {
    std::error_code code;
    raw_fd_ostream stream(path, code);
    return code ? errorCodeToError(code) : writeAndCheck(stream, write);
  }
  Expected<sys::fs::TempFile> file =
      sys::fs::TempFile::create(path + ".%%%%%%.tmp");
  if (!file)
    return file.takeError();
  raw_fd_ostream stream(file->FD, /*shouldClose=*/false);
  if (Error error = writeAndCheck(stream, write))
    return joinErrors(std::move(error), file->discard());
  return file->keep(path);
}

Error driver::writeFile(StringRef path,
                        function_ref<Error(raw_ostream &)> write) {
  if (Error error = replaceFile(path, write))
    return createStringError("cannot write '" + path +
                             "': " + toString(std::move(error)));
  return Error::success();
}

Error driver::checkIsNotInput(StringRef output, StringRef input) {
  if (sys::fs::equivalent(output, input))
    return usageError("the output '" + output + "' would replace an input");
  return Error::success();
}
