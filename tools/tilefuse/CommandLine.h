// Commands and their flags, as tables. llvm::cl does not fit: its options are
// global, and the driver shares a library with the JIT and all of LLVM's own.

#ifndef TILEFUSE_TOOLS_TILEFUSE_COMMANDLINE_H
#define TILEFUSE_TOOLS_TILEFUSE_COMMANDLINE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace tilefuse::driver {

struct Flag {
  llvm::StringRef name;
  /// What the help calls the value. Empty if the flag takes none.
  llvm::StringRef value;
  /// Lines are broken by hand.
  llvm::StringRef help;
  bool repeats = false;
  llvm::StringRef shortName = "";
};

class CommandLine;

struct Command {
  llvm::StringRef name;
  llvm::StringRef summary;
  bool takesFile;
  std::vector<Flag> flags;
  std::vector<llvm::StringRef> examples;
  llvm::Error (*run)(const CommandLine &);

  void printHelp(llvm::raw_ostream &stream) const;
};

class CommandLine {
public:
  /// Takes the words after the command's name.
  static llvm::Expected<CommandLine> parse(const Command &command,
                                           llvm::ArrayRef<const char *> words);

  const std::string &getFile() const { return file; }
  bool has(llvm::StringRef flag) const { return values.contains(flag); }
  std::optional<llvm::StringRef> get(llvm::StringRef flag) const;
  llvm::ArrayRef<std::string> getAll(llvm::StringRef flag) const;

private:
  std::string file;
  llvm::StringMap<std::vector<std::string>> values;
};

/// A mistake in the command line itself, which has its own exit status.
llvm::Error usageError(const llvm::Twine &message);

/// "'word' is not a <kind>; choose from a, b, c".
llvm::Error unknownChoice(llvm::StringRef kind, llvm::StringRef word,
                          llvm::ArrayRef<std::string> choices);

/// Prints `error`, and returns the exit status that goes with it.
int report(llvm::Error error);

} // namespace tilefuse::driver

#endif
