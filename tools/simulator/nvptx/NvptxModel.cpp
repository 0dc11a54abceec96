// The ids, lane exchanges, accesses and arithmetic of NVIDIA's GPUs.
#include "tools/simulator/Floats.h"
#include "tools/simulator/nvptx/Nvptx.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/Intrinsics.h"

using namespace llvm;

namespace tilefuse::simulator::nvptx {
namespace {

constexpr unsigned waveSize = 32;

bool decodeId(StringRef name, CallInst &call, Decoder &decoder) {
  using Find = uint32_t (*)(const Wave &, unsigned);
  const Find find =
      StringSwitch<Find>(name)
          .Case("read.ptx.sreg.tid.x",
                [](const Wave &wave, unsigned lane) {
                  return wave.index * waveSize + lane;
                })
          .Case("read.ptx.sreg.ctaid.x",
                [](const Wave &wave, unsigned) { return wave.group.index; })
          .Default(nullptr);
  return find && defineByLane(decoder, call, find);
}

/// The first input names the lanes that take part, which must all be here.
bool checkMembers(Wave &wave, Operands operands) {
  const LaneMask members = operands.input(0)[wave.firstLane()];
  const LaneMask absent = (members & wave.alive) ^ wave.active;
  return !absent ||
         wave.fail(*Lanes{absent}, "the lanes that are active differ "
                                   "from the instruction's mask");
}

bool decodeExchange(StringRef name, CallInst &call, Decoder &decoder) {
  auto input = [&](unsigned i) { return decoder.one(call.getArgOperand(i)); };
  if (name == "vote.ballot.sync")
    return decoder.act({}, input(0), checkMembers) &&
           decoder.set(&call, resize(decoder, emitBallot(decoder, input(1)), 64,
                                     32, false));
  const bool isRelative = name == "shfl.sync.bfly.i32";
  // The last argument could split the wave into segments.
  if ((!isRelative && name != "shfl.sync.idx.i32") ||
      input(3) != decoder.constant(waveSize - 1))
    return false;
  return decoder.act(decoder.define(&call), {input(0), input(1), input(2)},
                     [=](Wave &wave, Operands operands) {
                       for (unsigned lane : wave.lanes()) {
                         const unsigned from =
                             operands.input(2)[lane] ^ (isRelative ? lane : 0);
                         operands.result(0)[lane] =
                             operands.input(1)[from % waveSize];
                       }
                       return checkMembers(wave, operands);
                     });
}

bool decodeArithmetic(StringRef name, CallInst &call, Decoder &decoder) {
  if (name == "f2i.rn")
    return decoder.set(
        &call,
        decoder.map<uint32_t, float>(
            [](float x) {
              double whole =
                  std::clamp<double>(std::nearbyint(x), INT32_MIN, INT32_MAX);
              return std::isnan(x)
                         ? 0U
                         : static_cast<uint32_t>(static_cast<int32_t>(whole));
            },
            decoder.one(call.getArgOperand(0))));
  if (!call.getType()->isFloatTy())
    return false;
  name.consume_back(".f");
  const bool flushes = name.consume_back(".ftz");
  auto apply = [&](auto function) {
    auto flushed = [&](Register value) {
      return flushes ? decoder.map<float, float>(
                           [](float x) { return flush(x); }, value)
                     : value;
    };
    return decoder.set(
        &call, flushed(decoder.map<float, float>(
                   function, flushed(decoder.one(call.getArgOperand(0))))));
  };
  if (name == "ex2.approx")
    return apply([](float x) { return std::exp2(x); });
  if (name == "lg2.approx")
    return apply([](float x) { return std::log2(x); });
  if (name == "rcp.approx")
    return apply([](float x) { return 1 / x; });
  if (name == "rsqrt.approx")
    return apply([](double x) { return 1 / std::sqrt(x); });
  return false;
}

bool decodeFloat8(StringRef name, CallInst &call, Decoder &decoder) {
  const fltSemantics &format =
      name.contains("e4m3") ? APFloat::Float8E4M3FN() : APFloat::Float8E5M2();
  auto input = [&](unsigned i) { return decoder.one(call.getArgOperand(i)); };
  if (name == "ff.to.e4m3x2.rn" || name == "ff.to.e5m2x2.rn")
    return decoder.set(
        &call, decoder.recast({narrowFloat8(decoder, input(1), format, true),
                               narrowFloat8(decoder, input(0), format, true)},
                              8, 16, 1));
  if (name != "e4m3x2.to.f16x2.rn" && name != "e5m2x2.to.f16x2.rn")
    return false;
  Registers pair = decoder.recast(input(0), 16, 8, 2);
  for (Register &element : pair)
    element = convert(decoder, widenFloat8(decoder, element, format),
                      Type::getFloatTy(call.getContext()),
                      call.getType()->getScalarType());
  return decoder.set(&call, pair);
}

bool decodeLoadOrStore(Statement &statement) {
  const bool writes = statement.is("st.global");
  const bool isShared = statement.is("ld.shared");
  if (!writes && !isShared && !statement.is("ld.global"))
    return false;
  Decoder &decoder = statement.decoder;
  const uint32_t bytes =
      StringSwitch<uint32_t>(statement.opcode.rsplit('.').second)
          .Cases({"u8", "b8"}, 1)
          .Cases({"u16", "b16"}, 2)
          .Cases({"u32", "b32", "f32"}, 4)
          .Default(0);
  const size_t count = statement.has("v4") ? 4 : statement.has("v2") ? 2 : 1;
  const Registers words =
      writes ? statement.read(1) : decoder.freshWords(count);
  const Register address = statement.readOne(writes ? 0 : 1);
  if (!bytes || (bytes < 4 && count > 1) || words.size() != count ||
      decoder.isWide(address) == isShared)
    return false;
  const uint32_t total = bytes * count;
  emitTransfer(decoder, {isShared, writes, total, total}, statement.guard,
               address, words);
  return writes || statement.write(0, words);
}

bool decodePairedAdd(Statement &statement) {
  if (statement.opcode != "red.global.add.v2.f32")
    return false;
  Registers inputs = {statement.guard, statement.readOne(0)};
  inputs.append(statement.read(1));
  return statement.decoder.act({}, inputs, [](Wave &wave, Operands operands) {
    ++wave.cluster.counts.globalAccesses;
    for (unsigned lane : wave.lanes()) {
      if (!operands.input(0)[lane])
        continue;
      std::array<float, 2> sums;
      std::byte *place =
          wave.findGlobal(lane, operands.input<uint64_t>(1)[lane], sizeof(sums),
                          sizeof(sums), true);
      if (!place)
        return false;
      std::memcpy(&sums, place, sizeof(sums));
      for (auto [index, sum] : enumerate(sums))
        sum += bit_cast<float>(operands.input(2 + index)[lane]);
      std::memcpy(place, &sums, sizeof(sums));
    }
    return true;
  });
}

bool decodeMove(Statement &statement) {
  Decoder &decoder = statement.decoder;
  if (statement.is("elect.sync")) {
    const Registers results = decoder.freshWords(2);
    decoder.act(results, statement.readOne(1),
                [](Wave &wave, Operands operands) {
                  for (unsigned lane : wave.lanes()) {
                    operands.result(0)[lane] = wave.firstLane();
                    operands.result(1)[lane] = lane == wave.firstLane();
                  }
                  return checkMembers(wave, operands);
                });
    return statement.write(0, results);
  }
  if (statement.is("mov.b32"))
    return statement.write(0, statement.read(1));
  if (!statement.is("mov.b64"))
    return false;
  const Registers from = statement.read(1);
  const size_t count = statement.parts(0).size();
  return decoder.isWide(from[0]) == (from.size() == 1) &&
         statement.write(
             0, decoder.recast(from, 64 / from.size(), 64 / count, count));
}

class NvptxModel final : public Model {
public:
  NvptxModel(unsigned capability, bool isHopper)
      : capability(capability), isHopper(isHopper) {}

  unsigned getWaveSize() const override { return waveSize; }

  bool decode(CallInst &call, Decoder &decoder) const override {
    if (call.isInlineAsm())
      return decodeAssembly(call, decoder, [&](Statement &statement) {
        return decodeStatement(statement);
      });
    if (!call.getIntrinsicID())
      return false;
    StringRef name = Intrinsic::getBaseName(call.getIntrinsicID());
    return name.consume_front("llvm.nvvm.") &&
           (decodeArithmetic(name, call, decoder) ||
            decodeMatrix(name, call, decoder) ||
            decodeExchange(name, call, decoder) ||
            decodeCopy(name, call, decoder) || decodeId(name, call, decoder) ||
            (capability >= 89 && decodeFloat8(name, call, decoder)));
  }

private:
  bool decodeStatement(Statement &statement) const {
    if (capability < 90 &&
        any_of(
            ArrayRef<StringRef>{"elect", "stmatrix", "fence", "barrier",
                                "mbarrier", "mapa", "st.async", "cp",
                                "griddepcontrol"},
            [&](StringRef prefix) { return statement.is(prefix); }))
      return false;
    if (statement.is("wgmma"))
      return isHopper && decodeWgmma(statement);
    if (statement.is("setmaxnreg") && !isHopper)
      return false;
    return decodeLoadOrStore(statement) || decodePairedAdd(statement) ||
           decodeMove(statement) || decodeOrderedWrite(statement) ||
           decodeBarrier(statement) || decodeMbarrier(statement) ||
           decodeBulkCopy(statement) || decodeMatrixMove(statement);
  }

  unsigned capability;
  bool isHopper;
};

} // namespace
} // namespace tilefuse::simulator::nvptx

std::unique_ptr<tilefuse::simulator::Model>
tilefuse::simulator::createNvptxModel(StringRef target) {
  const bool isHopper = target == "sm_90a";
  unsigned capability = 0;
  if (!target.consume_front("sm_") || target.consumeInteger(10, capability))
    return nullptr;
  return std::make_unique<nvptx::NvptxModel>(capability, isHopper);
}
