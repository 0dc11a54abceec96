#include "codegen/PlanValues.h"

namespace tilefuse {

PlanValues::Id PlanValues::get(llvm::StringRef operation,
                               llvm::ArrayRef<int64_t> operands) {
  auto [found, isNew] =
      ids.try_emplace({operation.str(), operands.vec()}, entries.size());
  if (isNew)
    entries.push_back(found->first);
  return found->second;
}

std::optional<int64_t> PlanValues::getConstant(Id id) const {
  const auto &[operation, operands] = entries[id];
  return operation == "const" ? std::optional(operands[0]) : std::nullopt;
}

PlanValues::Id PlanValues::add(Id a, Id b) {
  if (getConstant(a) == 0)
    return b;
  return getConstant(b) == 0 ? a : get("add", {a, b});
}

PlanValues::Id PlanValues::multiply(Id a, Id b) {
  if (getConstant(a) == 1 || getConstant(b) == 0)
    return b;
  return getConstant(b) == 1 || getConstant(a) == 0 ? a : get("mul", {a, b});
}

llvm::json::Array PlanValues::toJson() const {
  llvm::json::Array list;
  for (const auto &[operation, operands] : entries) {
    llvm::json::Array entry{operation};
    entry.insert(entry.end(), operands.begin(), operands.end());
    list.push_back(std::move(entry));
  }
  return list;
}

} // namespace tilefuse
