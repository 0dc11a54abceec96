// The binary of the host target, and the processors that run it.
//
// An image is position-independent code and constants that refer to nothing
// outside themselves, so that the launcher maps it without a linker:
//
//   ImageHeader
//   for each kernel: ImageKernel, then its name
//   the code, to be placed at a multiple of 4096
//
// Integers are little-endian and unaligned. The launcher includes this header,
// so it uses nothing of LLVM.

#ifndef TILEFUSE_CODEGEN_HOST_IMAGEFORMAT_H
#define TILEFUSE_CODEGEN_HOST_IMAGEFORMAT_H

#include <cstdint>
#include <iterator>

namespace tilefuse::host {

/// Each instruction set includes those before it. The numbers are stored.
enum class CpuLevel : uint32_t { Avx2 = 0, Avx512 = 1, Avx512BFloat = 2 };

struct CpuLevelInfo {
  /// As users write it.
  const char *name;
  /// What it asks of a processor, for messages.
  const char *requirement;
};
inline constexpr CpuLevelInfo cpuLevels[] = {
    {"x86-64-v3", "AVX2, FMA, F16C and BMI2"},
    {"x86-64-v4", "AVX-512 F, BW, CD, DQ and VL"},
    {"x86-64-v4-bf16", "AVX-512 with BF16"}};

inline const CpuLevelInfo &describe(CpuLevel level) {
  return cpuLevels[static_cast<uint32_t>(level)];
}

/// Whether this processor and its operating system run code of `level`.
inline bool thisCpuRuns(CpuLevel level) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
              __builtin_cpu_supports("f16c") && __builtin_cpu_supports("bmi2");
  bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512cd") &&
                __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vl");
  switch (level) {
  case CpuLevel::Avx2:
    return avx2;
  case CpuLevel::Avx512:
    return avx512;
  case CpuLevel::Avx512BFloat:
    return avx512 && __builtin_cpu_supports("avx512bf16");
  }
#endif
  return false;
}

struct ImageHeader {
  static constexpr uint32_t expectedMagic = 0x49484654; // "TFHI"
  static constexpr uint32_t currentVersion = 1;

  uint32_t magic = expectedMagic;
  uint32_t version = currentVersion;
  CpuLevel level = CpuLevel::Avx2;
  uint32_t kernels = 0;
  uint32_t codeBytes = 0;
};

struct ImageKernel {
  /// Where it starts in the code.
  uint32_t offset = 0;
  uint32_t nameBytes = 0;
};

} // namespace tilefuse::host

#endif
