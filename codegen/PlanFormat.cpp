// LLVM's own indentation puts every number on a line, which buries a plan.
#include "codegen/Plan.h"

#include "llvm/Support/FormatVariadic.h"

namespace json = llvm::json;

namespace tilefuse {
namespace {

constexpr size_t lineWidth = 100;

/// On one line if `indent` is null.
std::string format(const json::Value &value, const std::string *indent) {
  const json::Array *array = value.getAsArray();
  const json::Object *object = value.getAsObject();
  if (!array && !object)
    return llvm::formatv("{0}", value);
  if (indent)
    if (std::string line = format(value, nullptr);
        indent->size() + line.size() <= lineWidth)
      return line;

  const std::string deeper = indent ? *indent + "  " : "";
  const std::string *inner = indent ? &deeper : nullptr;
  std::vector<std::string> parts;
  if (array) {
    for (const json::Value &element : *array)
      parts.push_back(format(element, inner));
  } else {
    auto fields = json::sortedElements(*object);
    auto name = llvm::find_if(
        fields, [](const auto *field) { return field->first == "name"; });
    if (name != fields.end())
      std::rotate(fields.begin(), name, std::next(name));
    for (const auto *field : fields)
      parts.push_back(format(field->first.str(), nullptr) + ": " +
                      format(field->second, inner));
  }
  const std::string body =
      indent
          ? "\n" + deeper + llvm::join(parts, ",\n" + deeper) + "\n" + *indent
          : llvm::join(parts, ", ");
  return array ? "[" + body + "]" : "{" + body + "}";
}

} // namespace

std::string formatJson(const json::Value &value) {
  const std::string indent;
  return format(value, &indent) + "\n";
}

} // namespace tilefuse
