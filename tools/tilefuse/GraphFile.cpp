#include "tools/tilefuse/GraphFile.h"

#include "dialect/fuse/Parse.h"
#include "lowering/Pipeline.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::driver;

llvm::Expected<GraphFile> GraphFile::parse(const llvm::MemoryBuffer &source) {
  DialectRegistry dialects;
  registerDialects(dialects);
  GraphFile file{std::make_unique<MLIRContext>(
      dialects, MLIRContext::Threading::DISABLED)};
  if (llvm::Error error = fuse::parseGraphs(*file.context, source.getBuffer(),
                                            source.getBufferIdentifier())
                              .moveInto(file.module))
    return error;
  return file;
}
