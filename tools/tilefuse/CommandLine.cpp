#include "tools/tilefuse/CommandLine.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

using namespace llvm;
using namespace tilefuse::driver;

namespace {
struct UsageError : ErrorInfo<UsageError, StringError> {
  using ErrorInfo::ErrorInfo;
  static inline char ID; // NOLINT(readability-identifier-naming)
};
} // namespace

Error tilefuse::driver::usageError(const Twine &message) {
  return make_error<UsageError>(message, inconvertibleErrorCode());
}

Error tilefuse::driver::unknownChoice(StringRef kind, StringRef word,
                                      ArrayRef<std::string> choices) {
  return usageError("unknown " + kind + " '" + word + "'; choose from " +
                    join(choices, ", "));
}

int tilefuse::driver::report(Error error) {
  if (!error)
    return 0;
  int status = error.isA<UsageError>() ? 2 : 1;
  std::string message = toString(std::move(error));
  outs().flush();
  // A diagnostic already starts with its place in the graph, as editors expect.
  bool isDiagnostic =
      StringRef(message).split('\n').first.contains(": error: ");
  errs() << (isDiagnostic ? "" : "tilefuse: error: ") << message << '\n';
  return status;
}

void Command::printHelp(raw_ostream &stream) const {
  constexpr unsigned helpColumn = 26;
  stream << summary << ".\n\nUsage: tilefuse " << name
         << (takesFile ? " FILE [OPTION]..." : "") << '\n';
  if (!flags.empty())
    stream << "\nOptions:\n";
  for (const Flag &flag : flags) {
    std::string lead =
        flag.shortName.empty() ? "" : flag.shortName.str() + ", ";
    lead = ("  " + lead + flag.name + " " + flag.value).str();
    for (StringRef line : split(flag.help, '\n'))
      stream << left_justify(std::exchange(lead, ""), helpColumn) << line
             << '\n';
  }
  if (!examples.empty())
    stream << "\nExamples:\n";
  for (StringRef example : examples)
    stream << "  tilefuse " << name << ' ' << example << '\n';
}

Expected<CommandLine> CommandLine::parse(const Command &command,
                                         ArrayRef<const char *> words) {
  auto refuse = [&](const Twine &message) {
    return usageError(message + "; see 'tilefuse " + command.name + " --help'");
  };
  CommandLine line;
  while (!words.empty()) {
    StringRef word = words.consume_front();
    if (word == "-" || !word.starts_with("-")) {
      if (!command.takesFile || !line.file.empty())
        return refuse("unexpected argument '" + word + "'");
      line.file = word;
      continue;
    }
    auto [name, value] = word.split('=');
    bool hasValue = name != word;
    auto flag = find_if(command.flags, [&](const Flag &candidate) {
      return name == candidate.name || name == candidate.shortName;
    });
    if (flag == command.flags.end())
      return refuse("unknown option '" + name + "'");
    if (flag->value.empty() && hasValue)
      return refuse(name + " takes no value");
    if (!flag->value.empty() && !hasValue && !words.empty())
      value = words.consume_front();
    if (!flag->value.empty() && value.empty())
      return refuse(name + " needs a value");
    if (line.has(flag->name) && !flag->repeats)
      return refuse(name + " is given twice");
    line.values[flag->name].push_back(value.str());
  }
  if (command.takesFile && line.file.empty())
    return refuse("no graph file is given");
  return line;
}

std::optional<StringRef> CommandLine::get(StringRef flag) const {
  if (!has(flag))
    return std::nullopt;
  return getAll(flag).front();
}

ArrayRef<std::string> CommandLine::getAll(StringRef flag) const {
  auto found = values.find(flag);
  if (found == values.end())
    return {};
  return found->second;
}
