// A guard for LLVM's JSON parser, which recurses without a limit.
#ifndef TILEFUSE_RUNTIME_JIT_JSONDEPTH_H
#define TILEFUSE_RUNTIME_JIT_JSONDEPTH_H

#include <string_view>

namespace tilefuse {

/// Valid safetensors headers and tuning files nest at most 5 deep.
inline bool nestsTooDeeply(std::string_view json) {
  constexpr int maxDepth = 64;
  int depth = 0;
  bool inString = false;
  for (size_t at = 0; at < json.size() && depth <= maxDepth; ++at) {
    if (json[at] == '"')
      inString = !inString;
    else if (inString)
      at += json[at] == '\\';
    else if (json[at] == '{' || json[at] == '[')
      ++depth;
    else if (json[at] == '}' || json[at] == ']')
      --depth;
  }
  return depth > maxDepth;
}

} // namespace tilefuse

#endif // TILEFUSE_RUNTIME_JIT_JSONDEPTH_H
