// Error values for the launcher, which cannot use LLVM's.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_STATUS_H
#define TILEFUSE_RUNTIME_LAUNCHER_STATUS_H

#include "runtime/tilefuse.h"

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace tilefuse::runtime {

/// Success, which costs one null pointer, or a code with a message.
class [[nodiscard]] Status {
public:
  Status() = default;
  Status(tilefuse_status code, std::string message)
      : failure(new Failure{code, std::move(message)}) {}

  bool failed() const { return failure != nullptr; }
  tilefuse_status code() const { return failure ? failure->code : TILEFUSE_OK; }
  std::string message() const { return failure ? failure->message : ""; }

private:
  struct Failure {
    tilefuse_status code;
    std::string message;
  };
  std::unique_ptr<Failure> failure;
};

/// A value, or the reason why there is none.
template <typename T>
class [[nodiscard]] Result {
public:
  template <typename U>
    requires std::is_convertible_v<U, T>
  Result(U &&value) : value(std::forward<U>(value)) {}
  Result(Status status) : status(std::move(status)) {}

  bool failed() const { return status.failed(); }
  Status takeStatus() { return std::move(status); }
  T &operator*() { return value; }
  T *operator->() { return &value; }

private:
  T value{};
  Status status;
};

/// Joins strings and numbers.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::string text;
  auto append = [&]<typename Part>(const Part &part) {
    if constexpr (std::is_arithmetic_v<Part>)
      text += std::to_string(part);
    else
      text += part;
  };
  (append(parts), ...);
  return text;
}

/// As in "a, b, c".
template <typename Range>
std::string join(const Range &words, const char *separator = ", ") {
  std::string text;
  for (const auto &word : words)
    text += concat(text.empty() ? "" : separator, word);
  return text;
}

/// Kept out of line so that error paths do not weigh on a launch.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] Status fail(tilefuse_status code,
                                         const Parts &...parts) {
  return {code, concat(parts...)};
}

} // namespace tilefuse::runtime

/// Returns from the calling function if `expression`, a Status, has failed.
#define TILEFUSE_TRY(expression)                                               \
  do {                                                                         \
    if (::tilefuse::runtime::Status tried = (expression); tried.failed())      \
        [[unlikely]]                                                           \
      return tried;                                                            \
  } while (false)

#endif // TILEFUSE_RUNTIME_LAUNCHER_STATUS_H
