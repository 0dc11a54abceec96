// The .npy and safetensors formats, on a file's contents.

#ifndef TILEFUSE_TOOLS_TILEFUSE_TENSORFILES_H
#define TILEFUSE_TOOLS_TILEFUSE_TENSORFILES_H

#include "tools/tilefuse/Tensor.h"

#include "llvm/Support/JSON.h"

namespace tilefuse::driver {

/// Takes format versions 1 to 3, in either byte order and either axis order.
/// NumPy lacks bf16 and the 8-bit floats. If `wanted` is one of those, f32 is
/// rounded to it, and raw bytes of its size are taken to be it.
llvm::Expected<Tensor> readNpy(llvm::StringRef contents,
                               const ElementType &wanted);

/// A type that NumPy lacks is written as f32.
llvm::Error writeNpy(const Tensor &tensor, llvm::raw_ostream &stream);

/// Reads tensors on demand, since a checkpoint holds many that are not wanted.
class SafetensorsReader {
public:
  /// `contents` must outlive the reader.
  static llvm::Expected<SafetensorsReader> open(llvm::StringRef contents);

  bool contains(llvm::StringRef key) const;
  llvm::Expected<Tensor> read(llvm::StringRef key) const;

private:
  llvm::json::Object header;
  llvm::StringRef data;
};

using NamedTensor = std::pair<std::string, const Tensor *>;

void writeSafetensors(llvm::ArrayRef<NamedTensor> tensors,
                      llvm::raw_ostream &stream);

} // namespace tilefuse::driver

#endif
