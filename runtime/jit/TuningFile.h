// The file in which tuned schedules are kept. docs/driver.md has its format.
#ifndef TILEFUSE_RUNTIME_JIT_TUNINGFILE_H
#define TILEFUSE_RUNTIME_JIT_TUNINGFILE_H

#include "runtime/compiler/Tuning.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace tilefuse {

class TuningFile {
public:
  /// TILEFUSE_TUNING_FILE, else "tilefuse/tuning.json" in the XDG data folder.
  /// Empty if there is no such place.
  static std::string getPath();

  /// A file that does not exist is empty.
  static llvm::Expected<TuningFile> read(const std::string &path);
  static llvm::Expected<TuningFile> parse(llvm::StringRef text);
  std::string print() const;

  /// What was tuned for the functions of a graph file.
  std::vector<TunedFunction> find(llvm::StringRef source) const;
  /// Replaces what was tuned for that function and target before. `measured` is
  /// a remark for people.
  void record(llvm::StringRef source, TunedFunction tuned,
              std::string measured);

  struct Entry {
    std::string graph;
    TunedFunction tuned;
    std::string measured;
  };

private:
  std::vector<Entry> entries;
};

/// The part of a cache key that stands for what was tuned for one target.
std::string toCacheKey(const std::vector<TunedFunction> &functions,
                       llvm::StringRef target);

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_JIT_TUNINGFILE_H
