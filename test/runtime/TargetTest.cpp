// Which target runs on which GPU.
#include "runtime/launcher/Targets.h"
#include "test/runtime/Handwritten.h"

namespace tilefuse::runtime::test {
namespace {

TEST(Targets, BestFirstForEachGeneration) {
  auto list = [](int major, int minor, int64_t sharedKiB) {
    return join(listCudaTargets({major, minor}, sharedKiB << 10), " ");
  };
  EXPECT_EQ(list(7, 5, 64), "");
  EXPECT_EQ(list(8, 0, 163), "sm_80");
  EXPECT_EQ(list(8, 6, 99), "sm_86 sm_80");
  EXPECT_EQ(list(8, 7, 163), "sm_80 sm_86");
  EXPECT_EQ(list(8, 9, 99), "sm_89 sm_86 sm_80");
  EXPECT_EQ(list(9, 0, 227), "sm_90a sm_80 sm_89 sm_86");
  EXPECT_EQ(list(10, 3, 227), "sm_100 sm_80 sm_89 sm_86");
  EXPECT_EQ(list(12, 1, 99), "sm_120 sm_89 sm_86 sm_80 sm_100");
}

TEST(Targets, LaterChipsGetWhatFitsTheirSharedMemory) {
  EXPECT_STREQ(listCudaTargets({15, 0}, 300 << 10)[0], "sm_100");
  EXPECT_STREQ(listCudaTargets({15, 0}, 200 << 10)[0], "sm_80");
  EXPECT_STREQ(listCudaTargets({15, 0}, 99 << 10)[0], "sm_120");
  // With less than any target plans for, the smallest need comes first.
  EXPECT_STREQ(listCudaTargets({15, 0}, 64 << 10)[0], "sm_120");
}

TEST(Targets, FeaturesAreDropped) {
  for (const char *name : {"gfx942", "gfx942:xnack+", "gfx942:sramecc+:xnack-"})
    EXPECT_EQ(dropFeatures(name), "gfx942");
  for (const char *name :
       {"", "gfx942:", "gfx942:xnack", "sm_80:xnack-", "gfx942:sramecc:xnack-"})
    EXPECT_EQ(dropFeatures(name), name);
}

class TargetTest : public Handwritten {
protected:
  /// Loads a bundle whose kernels need this many KiB on each target.
  void hold(const std::map<std::string, int> &targets) {
    Sections held{{"interface", sections["interface"]}};
    for (const auto &[target, sharedKiB] : targets) {
      std::string plan = readText("test/runtime/Inputs/plain.json");
      plan.replace(plan.find("65536"), 5, std::to_string(sharedKiB << 10));
      addCode(held, getSectionPrefix(target, 0, 0),
              {plan, target + " cubin", target + " ptx"});
    }
    ASSERT_TRUE(succeeds(load(packSections(held))));
  }

  std::string getImageOn(int device) {
    moveTo({kDLCUDA, device});
    return succeeds(run()) ? fake.launches.back().image : tilefuse_last_error();
  }
};

TEST_F(TargetTest, EachDeviceTakesItsBestFromOneBundle) {
  hold({{"sm_80", 160}, {"sm_86", 96}, {"sm_90a", 220}, {"gfx942", 64}});
  EXPECT_EQ(getImageOn(FakeCuda::H100), "sm_90a cubin");
  EXPECT_EQ(getImageOn(FakeCuda::A100), "sm_80 cubin");
  EXPECT_EQ(getImageOn(FakeCuda::L4), "sm_86 cubin");
  EXPECT_EQ(getImageOn(FakeCuda::Future), "sm_86 ptx");
  // No image was tried in vain.
  EXPECT_EQ(fake.loads, 4);
}

TEST_F(TargetTest, KernelsOfALargerChipRunIfTheyFit) {
  hold({{"sm_80", 99}});
  EXPECT_EQ(getImageOn(FakeCuda::L4), "sm_80 cubin");
  hold({{"sm_80", 100}});
  EXPECT_EQ(getImageOn(FakeCuda::H100), "sm_80 ptx");
  EXPECT_EQ(getImageOn(FakeCuda::L4),
            "f: the code for sm_80 needs 102400 bytes of shared memory, but "
            "cuda:3 (Fake L4, compute capability 8.9) has 101376");
  hold({{"sm_80", 99}, {"sm_100", 200}});
  EXPECT_EQ(getImageOn(FakeCuda::Future), "sm_80 ptx");
}

TEST_F(TargetTest, ErrorNamesTheDeviceAndTheTargets) {
  hold({{"sm_90a", 0}, {"sm_120", 0}});
  EXPECT_EQ(getImageOn(FakeCuda::L4),
            "cuda:3 (Fake L4, compute capability 8.9) needs code for sm_89 or "
            "sm_86 or sm_80, but the bundle holds sm_120, sm_90a");
  EXPECT_EQ(getImageOn(FakeCuda::T4),
            "there is no target for cuda:4 (Fake T4, compute capability 7.5); "
            "tilefuse runs on compute capability 8.0 and later");
}

TEST_F(TargetTest, VariableForcesATarget) {
  EXPECT_TRUE(passesInChildren(1, [&] {
    hold({{"sm_80", 160}, {"sm_90a", 220}});
    setenv("TILEFUSE_TARGET", "sm_100", 1);
    EXPECT_EQ(getImageOn(FakeCuda::UnusedH100),
              "cuda:6 (Fake H100, compute capability 9.0) runs sm_90a, sm_80, "
              "sm_89, sm_86, but the target is set to sm_100");
    setenv("TILEFUSE_TARGET", "sm_80", 1);
    EXPECT_EQ(getImageOn(FakeCuda::UnusedH100), "sm_80 ptx");
    hold({{"sm_90a", 220}});
    EXPECT_EQ(getImageOn(FakeCuda::UnusedH100),
              "cuda:6 (Fake H100, compute capability 9.0, under "
              "TILEFUSE_TARGET) needs code for sm_80, but the bundle holds "
              "sm_90a");
    const char *target = nullptr;
    EXPECT_TRUE(succeeds(tilefuse_device_target(cpu, &target)));
  }));
}

} // namespace
} // namespace tilefuse::runtime::test
