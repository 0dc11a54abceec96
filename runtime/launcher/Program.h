// The arithmetic of signatures and launch plans: a straight list of 64-bit
// integer operations over the sizes, strides and addresses of a call.
#ifndef TILEFUSE_RUNTIME_LAUNCHER_PROGRAM_H
#define TILEFUSE_RUNTIME_LAUNCHER_PROGRAM_H

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace tilefuse::runtime {

/// The position of an instruction in its program, and so of its value.
using ValueId = uint32_t;

enum class Opcode : uint8_t {
  Constant,
  Input,
  Add,
  Subtract,
  Multiply,
  // Dividing by zero gives zero and leaves the dividend as the remainder, so
  // that empty tensors need no special case.
  Divide,
  FloorDivide,
  CeilDivide,
  Remainder,
  Min,
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Select,
};

struct Instruction {
  Opcode opcode;
  /// Earlier values. Those that the opcode does not use are zero.
  ValueId operands[3] = {};
  /// The constant, or the position of the input.
  int64_t immediate = 0;
};

/// All integers from `low` to `high`, both included.
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();
};

struct Program {
  /// Values live on the stack of a launch, so their number has a limit.
  static constexpr size_t maxSize = 1 << 15;

  size_t size() const { return instructions.size(); }

  /// Fills size() values. False if a step overflows.
  [[nodiscard]] bool evaluate(const int64_t *inputs, int64_t *values) const;

  /// Bounds each value over all evaluations that succeed on such inputs.
  std::vector<Interval> bound(const std::vector<Interval> &inputs) const;

  std::vector<Instruction> instructions;
};

} // namespace tilefuse::runtime

#endif // TILEFUSE_RUNTIME_LAUNCHER_PROGRAM_H
