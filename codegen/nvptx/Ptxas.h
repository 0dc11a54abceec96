// Finds and runs NVIDIA's assembler.

#ifndef TILEFUSE_CODEGEN_NVPTX_PTXAS_H
#define TILEFUSE_CODEGEN_NVPTX_PTXAS_H

#include "codegen/Backend.h"

namespace tilefuse {

/// Whether older compilers and drivers do not know the chip.
bool needsCuda12Point8(llvm::StringRef chip);

class Ptxas {
public:
  /// `choice` is BackendOptions::ptxas. This only looks at the file system.
  explicit Ptxas(llvm::StringRef choice);

  /// Changes whenever another program might run.
  std::string identity() const;

  /// The path of the first sound ptxas, or an empty string if there is none.
  /// A ptxas that the user named and that is not sound is an error.
  llvm::Expected<std::string> find(llvm::StringRef chip) const;

  /// A cubin, or the PTX itself if there is no ptxas.
  llvm::Expected<Binary> assemble(std::string ptx, llvm::StringRef chip) const;

private:
  std::vector<std::string> candidates;
  bool isChosenByUser;
};

} // namespace tilefuse

#endif
