#include "tools/tilefuse/tuner/Search.h"

#include "tools/tilefuse/tuner/Agreement.h"
#include "tools/tilefuse/tuner/Neighbours.h"

#include "llvm/Support/Parallel.h"

using namespace llvm;
using namespace tilefuse;
using namespace tilefuse::driver;

/// A smaller gain is likely to be noise.
constexpr double leastGain = 1.015;

namespace {
/// Gives a module the code of one trial.
class TrialSource final : public runtime::CodeSource {
public:
  using Provider = std::function<Expected<const CompiledVariant &>(
      size_t, const std::string &)>;
  explicit TrialSource(Provider provide) : provide(std::move(provide)) {}

  runtime::Result<runtime::Code> getCode(size_t, size_t variant,
                                         const std::string &target) override {
    Expected<const CompiledVariant &> compiled = provide(variant, target);
    if (!compiled)
      return runtime::Status(TILEFUSE_COMPILE_ERROR,
                             toString(compiled.takeError()));
    return runtime::Code{compiled->plan, compiled->binary, compiled->assembly};
  }

  runtime::Result<std::unique_ptr<runtime::Module>>
  differentiate(const runtime::GradientChoice &) override {
    return std::unique_ptr<runtime::Module>();
  }

private:
  Provider provide;
};
} // namespace

TunedFunction Search::describe(KernelSchedules schedules) const {
  const FunctionInfo &info = compiler->getFunctions()[task.function];
  return {info.name, info.gradient, target, std::move(schedules)};
}

Error Search::compile(Compiler &own, Trial &trial) const {
  own.setTuning({describe(trial.schedules)}, /*mayIgnore=*/false);
  return own.compile(task.function, variant, target).moveInto(trial.compiled);
}

/// The first launch also tells which variant and target to compile.
Error Search::load(Trial &trial) {
  auto provide = [this, &trial](size_t wanted, const std::string &chip)
      -> Expected<const CompiledVariant &> {
    if (trial.compiled.plan.empty()) {
      variant = wanted;
      target = chip;
      if (Error error = compile(*compiler, trial))
        return error;
    }
    return trial.compiled;
  };
  auto module = runtime::Module::create(compiler->getInterface(),
                                        std::make_unique<TrialSource>(provide));
  if (module.failed())
    return createStringError(Twine(module.takeStatus().message()));
  trial.module = std::move(*module);
  return Launch::prepare(reinterpret_cast<const tilefuse_function *>(
                             &trial.module->getFunction(task.function)),
                         task.device, task.arguments)
      .moveInto(trial.launch);
}

static KernelSchedules getSchedules(const CompiledVariant &compiled) {
  KernelSchedules schedules;
  for (const KernelReport &kernel : compiled.kernels)
    schedules[kernel.name] = kernel.schedule;
  return schedules;
}

Expected<std::unique_ptr<Search>> Search::start(Task task) {
  std::unique_ptr<Search> search(new Search(std::move(task)));
  if (Error error = search->task.createCompiler().moveInto(search->compiler))
    return error;
  Trial &trial = *(search->best = std::make_unique<Trial>());
  if (Error error = search->load(trial))
    return error;
  if (Error error = trial.launch->run().moveInto(search->expected))
    return error;
  if (trial.compiled.plan.empty())
    return createStringError("the results are empty, so there is nothing to "
                             "time");
  Progress &progress = search->progress;
  if (Error error = trial.launch->time().moveInto(progress.defaultSeconds))
    return error;
  progress.bestSeconds = progress.defaultSeconds;
  search->seen.insert(getSchedules(trial.compiled));
  return search;
}

std::vector<std::unique_ptr<Search::Trial>>
Search::compileAll(ArrayRef<KernelSchedules> candidates,
                   Clock::time_point deadline) {
  std::vector<std::unique_ptr<Trial>> trials(candidates.size());
  std::atomic<int64_t> failures = 0;
  parallelFor(0, candidates.size(), [&](size_t index) {
    if (Clock::now() >= deadline)
      return;
    auto trial = std::make_unique<Trial>(candidates[index]);
    Expected<std::unique_ptr<Compiler>> own = task.createCompiler();
    if (errorToBool(own ? compile(**own, *trial) : own.takeError()))
      ++failures;
    else
      trials[index] = std::move(trial);
  });
  progress.pruned += failures;
  erase(trials, nullptr);
  return trials;
}

/// The assembler's notices all say that it gave up some speed.
bool Search::isWorthTiming(const Trial &trial) {
  auto countSpills = [](const CompiledVariant &compiled) {
    int64_t bytes = 0;
    for (const KernelReport &kernel : compiled.kernels)
      bytes += kernel.spillBytes.value_or(0);
    return bytes;
  };
  return seen.insert(getSchedules(trial.compiled)).second &&
         countSpills(trial.compiled) <= countSpills(best->compiled) &&
         trial.compiled.notices.size() <= best->compiled.notices.size();
}

Error Search::challenge(std::unique_ptr<Trial> trial) {
  // The device may refuse what the compiler accepts.
  if (!isWorthTiming(*trial) || errorToBool(load(*trial))) {
    ++progress.pruned;
    return Error::success();
  }
  Expected<std::vector<Tensor>> results = trial->launch->run();
  if (!results)
    return results.takeError();
  for (auto [result, wanted] : zip_equal(*results, expected))
    if (!agree(result, wanted, task.precision)) {
      ++progress.wrong;
      return Error::success();
    }

  ++progress.timed;
  // Clocks drift, so a candidate that looks faster must win twice more, in
  // turns with the best.
  double seconds = 0, toBeat = progress.bestSeconds, gain = INFINITY;
  for (int turn = 0; turn < 3; ++turn) {
    if (turn > 0)
      if (Error error = best->launch->time().moveInto(toBeat))
        return error;
    if (Error error = trial->launch->time().moveInto(seconds))
      return error;
    gain = std::min(gain, toBeat / seconds);
    if (gain < (turn > 0 ? leastGain : 1))
      return Error::success();
  }
  progress.bestSeconds /= gain;
  best = std::move(trial);
  return Error::success();
}

Error Search::run(Clock::time_point deadline,
                  function_ref<void()> reportProgress) {
  // A batch keeps the processors busy, but leaves time to run what it compiled.
  const size_t batch = 2 * parallel::strategy.compute_thread_count();
  const size_t kernels = best->compiled.kernels.size();
  for (size_t turn = 0, idle = 0; idle < kernels && Clock::now() < deadline;
       ++turn) {
    const KernelReport &kernel = best->compiled.kernels[turn % kernels];
    std::vector<KernelSchedules> candidates;
    for (const ScheduleFields &step : listSteps(kernel.schedule)) {
      KernelSchedules candidate = best->schedules;
      for (const auto &[field, value] : step)
        candidate[kernel.name][field] = value;
      if (candidates.size() < batch && asked.insert(candidate).second)
        candidates.push_back(std::move(candidate));
    }
    idle = candidates.empty() ? idle + 1 : 0;
    for (std::unique_ptr<Trial> &trial : compileAll(candidates, deadline)) {
      if (Clock::now() >= deadline)
        break;
      if (Error error = challenge(std::move(trial)))
        return error;
      reportProgress();
    }
  }
  return Error::success();
}
