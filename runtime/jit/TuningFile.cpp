#include "runtime/jit/TuningFile.h"

#include "runtime/jit/DiskCache.h"
#include "runtime/jit/JsonDepth.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

#include <cstdlib>
#include <mutex>

using namespace llvm;

namespace tilefuse {

constexpr int64_t formatVersion = 1;
constexpr StringLiteral byteOrderMark = "\xEF\xBB\xBF";

// NOLINTNEXTLINE(misc-use-internal-linkage): found by ADL
bool fromJSON(const json::Value &value, TuningFile::Entry &entry,
              json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("graph", entry.graph) &&
         object.map("function", entry.tuned.name) &&
         object.mapOptional("gradient", entry.tuned.gradient) &&
         object.map("target", entry.tuned.target) &&
         object.map("kernels", entry.tuned.kernels) &&
         object.mapOptional("measured", entry.measured);
}

static json::Value toJson(const KernelSchedules &kernels) {
  json::Object object;
  for (const auto &[kernel, fields] : kernels) {
    json::Object values;
    for (const auto &[field, value] : fields)
      values[field] = value;
    object[kernel] = std::move(values);
  }
  return object;
}

/// Comments and white space do not count, so that an edit to them, or a
/// checkout with other line ends, keeps what was tuned.
static std::string identify(StringRef source) {
  source.consume_front(byteOrderMark);
  std::string words;
  SmallVector<StringRef> lines;
  SplitString(source, lines, "\r\n");
  for (StringRef line : lines)
    copy_if(line.split("//").first, std::back_inserter(words),
            [](char letter) { return !isSpace(letter); });
  return utohexstr(xxh3_64bits(words), /*LowerCase=*/true, /*Width=*/16);
}

std::string TuningFile::getPath() {
  if (StringRef chosen = std::getenv("TILEFUSE_TUNING_FILE"); !chosen.empty())
    return chosen.str();
  const std::string folder = getUserDirectory("XDG_DATA_HOME", ".local/share");
  return folder.empty() ? "" : folder + "/tuning.json";
}

/// The JIT reads the file for each variant, and mostly finds the same text.
static Expected<TuningFile> parseUnlessKnown(std::string text) {
  struct Known {
    std::mutex mutex;
    std::string text;
    TuningFile file;
  };
  // Never destroyed, since other threads may compile while the process exits.
  static Known &known = *new Known;
  const std::scoped_lock lock(known.mutex);
  if (text.empty() || text != known.text) {
    Expected<TuningFile> file = TuningFile::parse(text);
    if (!file)
      return file;
    known.file = std::move(*file);
    known.text = std::move(text);
  }
  return known.file;
}

Expected<TuningFile> TuningFile::read(const std::string &path) {
  if (!sys::fs::exists(path))
    return TuningFile();
  runtime::Result<std::string> text = runtime::readFile(path);
  Expected<TuningFile> file =
      text.failed() ? createStringError(Twine(text.takeStatus().message()))
                    : parseUnlessKnown(std::move(*text));
  if (file)
    return file;
  return createStringError("cannot use the tuning file '" + path +
                           "': " + toString(file.takeError()));
}

Expected<TuningFile> TuningFile::parse(StringRef text) {
  text.consume_front(byteOrderMark);
  // As `touch` or `mktemp` leaves it.
  if (text.empty())
    return TuningFile();
  if (nestsTooDeeply(text))
    return createStringError("it nests too deeply");
  Expected<json::Value> root = json::parse(text);
  if (!root)
    return root.takeError();
  json::Path::Root path("the file");
  json::ObjectMapper object(*root, path);
  int64_t format = 0;
  if (!object || !object.map("format", format))
    return path.getError();
  if (format != formatVersion)
    return createStringError("it has format " + Twine(format) +
                             ", and this version of tilefuse reads format " +
                             Twine(formatVersion));
  TuningFile file;
  if (!object.map("functions", file.entries))
    return path.getError();
  return file;
}

std::string TuningFile::print() const {
  std::string text;
  raw_string_ostream stream(text);
  json::OStream out(stream, /*IndentSize=*/2);
  auto printEntry = [&](const Entry &entry) {
    out.attribute("function", entry.tuned.name);
    if (!entry.tuned.gradient.empty())
      out.attribute("gradient", entry.tuned.gradient);
    out.attribute("graph", entry.graph);
    out.attribute("target", entry.tuned.target);
    out.attribute("measured", entry.measured);
    out.attribute("kernels", toJson(entry.tuned.kernels));
  };
  out.object([&] {
    out.attribute("format", formatVersion);
    out.attributeArray("functions", [&] {
      for (const Entry &entry : entries)
        out.object([&] { printEntry(entry); });
    });
  });
  return text + "\n";
}

std::vector<TunedFunction> TuningFile::find(StringRef source) const {
  std::vector<TunedFunction> found;
  const std::string graph = entries.empty() ? "" : identify(source);
  for (const Entry &entry : entries)
    if (entry.graph == graph)
      found.push_back(entry.tuned);
  return found;
}

void TuningFile::record(StringRef source, TunedFunction tuned,
                        std::string measured) {
  Entry entry = {identify(source), std::move(tuned), std::move(measured)};
  erase_if(entries, [&](const Entry &old) {
    return old.graph == entry.graph && old.tuned.isForSameCode(entry.tuned);
  });
  entries.push_back(std::move(entry));
}

std::string toCacheKey(const std::vector<TunedFunction> &functions,
                       StringRef target) {
  std::string key;
  for (const TunedFunction &tuned : functions)
    if (target.ends_with(tuned.target))
      raw_string_ostream(key) << json::Value(
          json::Array{tuned.name, tuned.gradient, toJson(tuned.kernels)});
  return key;
}

} // namespace tilefuse
