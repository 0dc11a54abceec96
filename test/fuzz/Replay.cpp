// Runs a fuzz target on every file in the folders named, in place of libFuzzer.
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int count, char **words) {
  int inputs = 0;
  for (int i = 1; i < count; ++i) {
    for (const auto &file : std::filesystem::directory_iterator(words[i])) {
      std::fprintf(stderr, "%s\n", file.path().c_str());
      std::ifstream stream(file.path(), std::ios::binary);
      const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(stream),
                                       {});
      LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
      ++inputs;
    }
  }
  return inputs == 0;
}
