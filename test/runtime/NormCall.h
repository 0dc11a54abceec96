// A small RMSNorm on the CPU, and a cache that has never seen it.
#ifndef TILEFUSE_TEST_RUNTIME_NORMCALL_H
#define TILEFUSE_TEST_RUNTIME_NORMCALL_H

#include "test/runtime/Support.h"

#include <cmath>
#include <filesystem>

namespace tilefuse::runtime::test {

/// A call of Inputs/norm.mlir, whose input takes every `step`-th element.
struct NormCall {
  static constexpr int64_t width = 64;

  explicit NormCall(int64_t rows, int64_t step = 1)
      : step(step), x(rows * width * step), y(rows * width, 99) {
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = std::sin(static_cast<float>(i));
    call.tensors = {{x.data(), f32, {rows, width}, cpu, {width * step, step}}};
    call.results = {{y.data(), f32, {rows, width}}};
  }

  bool isRight() const {
    for (size_t row = 0; row < y.size(); row += width) {
      double squares = 0;
      for (size_t i = row; i < row + width; ++i)
        squares += std::pow(x[i * step], 2);
      const double norm = std::sqrt(squares / width + 1e-6);
      for (size_t i = row; i < row + width; ++i)
        if (!(std::abs(y[i] - x[i * step] / norm) < 1e-6))
          return false;
    }
    return true;
  }

  int64_t step;
  std::vector<float> x, y;
  Call call;
};

inline uint64_t countCompiles() {
  return tilefuse_read_counter(TILEFUSE_COMPILES);
}

class WithEmptyCache : public testing::Test {
protected:
  WithEmptyCache() {
    std::string pattern = testing::TempDir() + "tilefuse-XXXXXX";
    EXPECT_NE(mkdtemp(pattern.data()), nullptr);
    folder = pattern;
    cache = folder / "cache";
    setenv("TILEFUSE_CACHE_DIR", cache.c_str(), 1);
    // The comment makes the source new to the cache in memory as well.
    source = readText("test/runtime/Inputs/norm.mlir") + "// " + pattern;
  }
  ~WithEmptyCache() override { std::filesystem::remove_all(folder); }

  std::filesystem::path folder, cache;
  std::string source;
};

} // namespace tilefuse::runtime::test

#endif // TILEFUSE_TEST_RUNTIME_NORMCALL_H
