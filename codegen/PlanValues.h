// The "values" list of a signature or a launch plan: integer operations that
// name their operands by position. docs/bundles.md gives their meanings.
#ifndef TILEFUSE_CODEGEN_PLANVALUES_H
#define TILEFUSE_CODEGEN_PLANVALUES_H

#include "llvm/Support/JSON.h"

#include <map>

namespace tilefuse {

/// Gives equal operations one position, and drops additions of 0 and
/// multiplications by 1, since the launcher runs the list at every launch.
class PlanValues {
public:
  using Id = int64_t;

  /// `operands` are earlier values, or for a leaf such as "extent", numbers.
  Id get(llvm::StringRef operation, llvm::ArrayRef<int64_t> operands = {});
  Id constant(int64_t value) { return get("const", value); }
  Id add(Id a, Id b);
  Id multiply(Id a, Id b);

  llvm::json::Array toJson() const;

private:
  using Entry = std::pair<std::string, std::vector<int64_t>>;

  std::optional<int64_t> getConstant(Id id) const;

  std::vector<Entry> entries;
  std::map<Entry, Id> ids;
};

} // namespace tilefuse

#endif // TILEFUSE_CODEGEN_PLANVALUES_H
