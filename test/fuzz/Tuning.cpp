// Tuning files. What is read must survive being written.
#include "runtime/jit/TuningFile.h"

using namespace tilefuse;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  auto file = TuningFile::parse({reinterpret_cast<const char *>(data), size});
  if (!file) {
    llvm::consumeError(file.takeError());
    return 0;
  }
  const std::string text = file->print();
  auto again = TuningFile::parse(text);
  if (!again || again->print().size() != text.size())
    std::abort();
  return 0;
}
