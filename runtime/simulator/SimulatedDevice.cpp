// A GPU that computes on the CPU's memory.
#include "dialect/tile/Chip.h"
#include "runtime/launcher/Targets.h"
#include "runtime/simulator/Decoder.h"
#include "runtime/simulator/Executable.h"
#include "runtime/simulator/Options.h"

#include "llvm/ADT/StringExtras.h"

#include <map>

namespace tilefuse::runtime {
namespace {

std::unique_ptr<simulator::Model> createModel(llvm::StringRef target) {
  auto model = simulator::createAmdgpuModel(target);
  return model ? std::move(model) : simulator::createNvptxModel(target);
}

class SimulatedDevice final : public Device {
public:
  explicit SimulatedDevice(const tile::Chip &chip)
      : chip(chip), target(concat(simulatedPrefix, chip.name.str())),
        model(createModel(chip.name)) {}

  const char *getTarget() const override { return target.c_str(); }

  int64_t getSharedBytes() const override { return chip.sharedBytes; }
  std::string describe() const override { return "the simulator"; }

  int64_t getProcessorCount() const override {
    // The launch reports a wrong option.
    return static_cast<int64_t>(simulator::Options::read()->processors);
  }

  Result<std::unique_ptr<Executable>> load(const Plan &plan,
                                           Code code) override {
    for (const Kernel &kernel : plan.kernels)
      if (kernel.threads > chip.maxThreads || kernel.cluster > chip.maxCluster)
        return fail(TILEFUSE_DEVICE_ERROR, "kernel ", kernel.name,
                    " is beyond ", chip.name.str(), "'s limits, with ",
                    kernel.threads, " threads and clusters of ",
                    kernel.cluster);
    return simulator::loadExecutable(plan, std::move(code), *model);
  }

private:
  const tile::Chip &chip;
  std::string target;
  std::unique_ptr<simulator::Model> model;
};

} // namespace

Result<Device *> getSimulatedDevice(const char *target) {
  static auto &devices = *[] {
    auto *all = new std::map<llvm::StringRef, SimulatedDevice>;
    for (const tile::Chip &chip : tile::Chip::all())
      if (createModel(chip.name))
        all->try_emplace(chip.name, chip);
    return all;
  }();
  if (auto found = devices.find(dropFeatures(target)); found != devices.end())
    return &found->second;
  return fail(TILEFUSE_UNAVAILABLE, "cannot simulate '", target,
              "'; the simulator knows ",
              llvm::join(llvm::make_first_range(devices), ", "));
}

} // namespace tilefuse::runtime
