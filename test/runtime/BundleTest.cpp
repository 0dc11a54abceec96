#include "test/runtime/Handwritten.h"

namespace tilefuse::runtime::test {
namespace {

class BundleTest : public Handwritten {
protected:
  testing::AssertionResult isInvalid(const std::string &bytes,
                                     const std::string &messagePart = "") {
    return failsWith(load(bytes), TILEFUSE_INVALID_BUNDLE, messagePart);
  }

  /// A bundle whose checksum is right, with one change to a section.
  std::string edit(const std::string &section, const std::string &from,
                   const std::string &to) {
    Sections edited = sections;
    std::string &text = edited[section];
    text.replace(text.find(from), from.size(), to);
    return packSections(edited);
  }

  const std::string bundle = packSections(sections);
};

TEST_F(BundleTest, RoundTrips) {
  sections["zeros"] = std::string(3, '\0');
  Result<Sections> unpacked = unpackSections(packSections(sections));
  ASSERT_FALSE(unpacked.failed());
  EXPECT_EQ(*unpacked, sections);
}

TEST_F(BundleTest, RefusesEveryTruncation) {
  for (size_t size = 0; size < bundle.size(); ++size)
    ASSERT_TRUE(isInvalid(bundle.substr(0, size),
                          size < 8 ? "not a tilefuse bundle" : "truncated"));
  EXPECT_TRUE(isInvalid(bundle + "\n", "too long"));
}

TEST_F(BundleTest, RefusesEveryChangedByte) {
  for (size_t i = 0; i < bundle.size(); ++i) {
    std::string damaged = bundle;
    damaged[i] ^= 1;
    ASSERT_TRUE(isInvalid(damaged)) << "byte " << i;
  }
}

TEST_F(BundleTest, RefusesNewerFormat) {
  std::string newer = bundle;
  newer[8] = bundleVersion + 1;
  EXPECT_TRUE(isInvalid(newer, "use a newer tilefuse"));
}

TEST_F(BundleTest, RefusesMalformedInterface) {
  EXPECT_TRUE(isInvalid(edit("interface", "{", "["), "no \"functions\""));
  EXPECT_TRUE(isInvalid(edit("interface", "bf16", "f7"), "unknown type"));
  EXPECT_TRUE(isInvalid(edit("interface", "\"mul\"", "\"pow\""), "\"pow\""));
  EXPECT_TRUE(isInvalid(edit("interface", "\"mul\", 0, 1", "\"mul\", 0, 5"),
                        "out of range"));
  EXPECT_TRUE(
      isInvalid(edit("interface", "\"extent\", 1, 0", "\"extent\", 2, 0"),
                "out of range"));
  EXPECT_TRUE(isInvalid(edit("interface", "null, null, 1", "1"), "a guard"));
}

TEST_F(BundleTest, RefusesMalformedPlan) {
  ASSERT_TRUE(succeeds(
      load(edit("sm_90a/0/0/plan", "\"descriptor\": 0", "\"descriptor\": 1"))));
  EXPECT_TRUE(isRefused("launch plan is malformed", TILEFUSE_INVALID_BUNDLE));
}

TEST_F(BundleTest, NamesTheTargetsThatItHolds) {
  sections["gfx942/0/0/plan"] = "{}";
  ASSERT_TRUE(succeeds(load(packSections(sections))));
  moveTo(cpu);
  EXPECT_TRUE(
      isRefused("cpu needs code for host, but the bundle holds gfx942, sm_90a",
                TILEFUSE_UNAVAILABLE));
}

TEST_F(BundleTest, FileErrorsNameTheFile) {
  tilefuse_module *loaded = nullptr;
  auto loadFile = [&](const char *path) {
    return tilefuse_load_bundle_file(path, &loaded);
  };
  EXPECT_TRUE(failsWith(loadFile(SOURCE_DIR "/missing"), TILEFUSE_NOT_FOUND,
                        "missing: No such file"));
  EXPECT_TRUE(failsWith(loadFile(SOURCE_DIR), TILEFUSE_NOT_FOUND,
                        "not a regular file"));
  EXPECT_TRUE(failsWith(loadFile(SOURCE_DIR "/CMakeLists.txt"),
                        TILEFUSE_INVALID_BUNDLE,
                        "CMakeLists.txt: not a tilefuse bundle"));
  EXPECT_EQ(loaded, nullptr);
}

TEST_F(BundleTest, LauncherSaysThatItCannotCompile) {
  tilefuse_module *compiled = nullptr;
  EXPECT_TRUE(failsWith(tilefuse_compile("", 0, nullptr, &compiled),
                        TILEFUSE_UNAVAILABLE, "has no compiler"));
}

} // namespace
} // namespace tilefuse::runtime::test
