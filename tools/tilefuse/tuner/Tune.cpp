// tilefuse tune

#include "runtime/jit/TuningFile.h"
#include "tools/tilefuse/Backward.h"
#include "tools/tilefuse/Commands.h"
#include "tools/tilefuse/Files.h"
#include "tools/tilefuse/GradientFlags.h"
#include "tools/tilefuse/Inputs.h"
#include "tools/tilefuse/Subject.h"
#include "tools/tilefuse/tuner/Search.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::driver;
using Seconds = std::chrono::duration<double>;

static std::string getFolder(StringRef path) {
  const StringRef folder = sys::path::parent_path(path);
  return folder.empty() ? "." : folder.str();
}

namespace {
class Tuner {
public:
  Tuner(const Subject &subject, const DeviceInfo &device, std::string path,
        Seconds budget)
      : subject(subject), device(device), path(std::move(path)), budget(budget),
        lock(getFolder(this->path)) {}

  /// Uses the budget up to `share`, and gives the function's results.
  Expected<std::vector<Tensor>> tune(size_t function,
                                     ArrayRef<Tensor> arguments, double share);

private:
  Expected<std::unique_ptr<Compiler>> createCompiler() const;
  void drawBar(const Search::Progress &progress) const;
  void report(const Search &search) const;
  Expected<KernelSchedules> findEarlier(const TunedFunction &wanted) const;
  Error save(const Search &search, ArrayRef<Tensor> arguments) const;

  const Subject &subject;
  const DeviceInfo &device;
  std::string path;
  Seconds budget;
  FolderLock lock;
  Search::Clock::time_point start = Search::Clock::now();
};
} // namespace

Expected<std::unique_ptr<Compiler>> Tuner::createCompiler() const {
  auto compiler = Compiler::create(subject.source->getBuffer(),
                                   subject.source->getBufferIdentifier());
  if (compiler && subject.functions.backward)
    if (Error error =
            (*compiler)->differentiate(subject.position, subject.request))
      return error;
  return compiler;
}

/// Whatever is rounded to a narrow type spreads that rounding to its users.
static int findLeastPrecision(mlir::func::FuncOp graph) {
  int least = ElementType::f64.precision;
  graph.walk([&](mlir::Operation *op) {
    for (mlir::Type type : op->getOperandTypes())
      if (const ElementType &element = ElementType::of(type); element.isFloat())
        least = std::min(
            least, std::max(element.precision, ElementType::bf16.precision));
  });
  return least;
}

void Tuner::drawBar(const Search::Progress &progress) const {
  constexpr size_t width = 30;
  if (!errs().is_displayed())
    return;
  const double used = std::min((Search::Clock::now() - start) / budget, 1.0);
  errs() << "\r[" << left_justify(std::string(used * width, '#'), width)
         << format("] %.0f s, %d timed, %.2f times as fast ",
                   used * budget.count(), static_cast<int>(progress.timed),
                   progress.defaultSeconds / progress.bestSeconds);
}

static std::string describeTimes(const Search::Progress &progress) {
  return formatv("{0:f1} us, from {1:f1} us", progress.bestSeconds * 1e6,
                 progress.defaultSeconds * 1e6);
}

void Tuner::report(const Search &search) const {
  const Search::Progress &progress = search.getProgress();
  const TunedFunction tuned = search.getBest();
  outs() << formatv("{0} on {1} ({2}): {3}\n", tuned.name, device.id,
                    tuned.target, describeTimes(progress))
         << formatv("  {0} timed, {1} pruned, {2} wrong{3}\n", progress.timed,
                    progress.pruned, progress.wrong.size(),
                    progress.isComplete ? "" : "; more were left");
  for (const std::string &line : search.describeChanges())
    outs() << "  " << line << '\n';
  outs().flush();
  for (const std::string &candidate : progress.wrong)
    errs() << "warning: a candidate gave other results: " << candidate << '\n';
}

Expected<KernelSchedules>
Tuner::findEarlier(const TunedFunction &wanted) const {
  Expected<TuningFile> file = TuningFile::read(path);
  if (!file)
    return file.takeError();
  for (const TunedFunction &tuned : file->find(subject.source->getBuffer()))
    if (tuned.isForSameCode(wanted))
      return tuned.kernels;
  return KernelSchedules();
}

Error Tuner::save(const Search &search, ArrayRef<Tensor> arguments) const {
  // Another process may have written the file during the search.
  const FolderLock::Held held(lock);
  Expected<TuningFile> file = TuningFile::read(path);
  if (!file)
    return file.takeError();
  file->record(
      subject.source->getBuffer(), search.getBest(),
      describeTimes(search.getProgress()) + ", on " +
          join(map_range(arguments, std::mem_fn(&Tensor::describe)), ", "));
  return writeFile(path, [&](raw_ostream &stream) {
    stream << file->print();
    return Error::success();
  });
}

Expected<std::vector<Tensor>>
Tuner::tune(size_t function, ArrayRef<Tensor> arguments, double share) {
  std::unique_ptr<Search> search;
  if (Error error = Search::start({[this] { return createCompiler(); },
                                   function, device.device, arguments,
                                   findLeastPrecision(subject.graph), lock})
                        .moveInto(search))
    return error;
  Expected<KernelSchedules> earlier = findEarlier(search->getBest());
  if (!earlier)
    return earlier.takeError();
  drawBar(search->getProgress());
  // Each gain is saved at once, so an interruption or a fault loses nothing.
  Error failure =
      search->run(*earlier,
                  start + std::chrono::duration_cast<Search::Clock::duration>(
                              budget * share),
                  [&](bool isBest) {
                    drawBar(search->getProgress());
                    return isBest ? save(*search, arguments) : Error::success();
                  });
  if (errs().is_displayed())
    errs() << "\r\033[K";
  report(*search);
  if (failure)
    return failure;
  if (Error error = save(*search, arguments))
    return error;
  return search->getResults();
}

static Expected<Seconds> chooseBudget(const CommandLine &line) {
  constexpr double mostSeconds = 1e6;
  double seconds = 60;
  if (std::optional<StringRef> text = line.get("--seconds");
      text &&
      !(to_float(*text, seconds) && seconds > 0 && seconds <= mostSeconds))
    return usageError("--seconds needs a positive number, but got '" + *text +
                      "'");
  return Seconds(seconds);
}

/// Fails now if the results could not be kept.
static Expected<std::string> choosePath(const CommandLine &line) {
  std::string path = line.has("--output") ? line.get("--output")->str()
                                          : TuningFile::getPath();
  if (path.empty() || path == "-")
    return usageError("name a tuning file with -o");
  if (Error error = TuningFile::read(path).takeError())
    return error;
  const std::string folder = getFolder(path);
  std::error_code problem = sys::fs::create_directories(folder);
  if (!problem)
    problem = sys::fs::access(folder, sys::fs::AccessMode::Write);
  if (problem)
    return createStringError("cannot write '" + path +
                             "': " + problem.message());
  return path;
}

static Error tune(const CommandLine &line) {
  Expected<Seconds> budget = chooseBudget(line);
  if (!budget)
    return budget.takeError();
  Expected<Subject> subject = Subject::choose(line);
  if (!subject)
    return subject.takeError();
  Expected<DeviceInfo> device = chooseDevice(line);
  if (!device)
    return device.takeError();
  Expected<Inputs> inputs =
      gatherInputs(subject->graph, subject->request.results, line);
  if (!inputs)
    return inputs.takeError();
  Expected<std::string> path = choosePath(line);
  if (!path)
    return path.takeError();

  Tuner tuner(*subject, *device, *path, *budget);
  ArrayRef<Tensor> incoming = inputs->tensors;
  ArrayRef<Tensor> arguments =
      incoming.take_front(subject->graph.getNumArguments());
  incoming = incoming.drop_front(arguments.size());
  const tilefuse_function *backward = subject->functions.backward;
  // The derived pair follows the file's own functions.
  const size_t first = backward ? tilefuse_function_count(subject->module.get())
                                : subject->position;
  Expected<std::vector<Tensor>> results =
      tuner.tune(first, arguments, backward ? 0.25 : 1);
  if (results && backward)
    results = tuner.tune(first + 1,
                         gatherBackwardArguments(backward, subject->request,
                                                 arguments, *results, incoming),
                         1);
  if (!results)
    return results.takeError();
  outs() << "saved in " << *path << '\n';
  return Error::success();
}

Command driver::getTuneCommand() {
  return {
      .name = "tune",
      .summary = "Search for a graph's fastest schedules, and keep them",
      .takesFile = true,
      .flags = addSubjectFlags(
          {{"--seconds", "NUMBER", "How long to search at most. Default: 60."},
           {"--output", "FILE",
            "The tuning file to add to. Default:\n"
            "TILEFUSE_TUNING_FILE, else the user's own.",
            /*repeats=*/false, "-o"}}),
      .examples = {"norm.mlir --shape x=8192x1600",
                   "norm.mlir --shape x=8192x1600 --grad -o tuning.json"},
      .run = tune};
}
