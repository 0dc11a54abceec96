// Accesses through buffer resources, loads to LDS, and transposing reads.
#include "tools/simulator/amdgpu/Amdgpu.h"

using namespace llvm;

namespace tilefuse::simulator::amdgpu {
namespace {

bool decodeResource(const Intrinsic &intrinsic) {
  const auto &[name, generation, call, decoder] = intrinsic;
  auto *stride = dyn_cast<ConstantInt>(call.getArgOperand(1));
  auto *flags = dyn_cast<ConstantInt>(call.getArgOperand(3));
  if (!stride || !stride->isZero() || !flags ||
      call.getType()->getPointerAddressSpace() != 8)
    return false;
  // Without a format, a resource counts as unbound. RDNA also has several kinds
  // of bounds check, of which the third compares plain byte offsets.
  const APInt &bits = flags->getValue();
  if (intrinsic.isRdna() ? !bits.extractBitsAsZExtValue(6, 12) ||
                               bits.extractBitsAsZExtValue(2, 28) != 3
                         : !bits.extractBitsAsZExtValue(4, 15))
    return false;
  const unsigned sizeBits = decoder.getBits(call.getArgOperand(2)->getType());
  return decoder.set(
      &call, {intrinsic.input(0),
              resize(decoder, intrinsic.input(2), sizeBits, 32, false)});
}

struct BufferAccess {
  Register isInside, address;
};

/// `bytes` at `step` from the offsets, which follow the resource's argument. On
/// CDNA the scalar offset counts towards the bounds check too.
BufferAccess locate(const Intrinsic &intrinsic, unsigned resourceArgument,
                    unsigned offsetArgument, uint32_t step, uint32_t bytes) {
  Decoder &decoder = intrinsic.decoder;
  const Registers resource =
      decoder.get(intrinsic.call.getArgOperand(resourceArgument));
  const Register own = decoder.map<uint64_t, uint32_t, uint32_t>(
      [](uint64_t own, uint32_t step) { return own + step; },
      {intrinsic.input(offsetArgument), decoder.constant(step)});
  const Register offset = decoder.map<uint64_t, uint64_t, uint32_t>(
      std::plus<>(), {own, intrinsic.input(offsetArgument + 1)});
  return {decoder.map<uint32_t, uint64_t, uint32_t, uint32_t>(
              [](uint64_t start, uint32_t count, uint32_t size) {
                return start + count <= size;
              },
              {intrinsic.isRdna() ? own : offset, decoder.constant(bytes),
               resource[1]}),
          decoder.map<uint64_t, uint64_t, uint64_t>(std::plus<>(),
                                                    {resource[0], offset})};
}

/// Each word is checked against the size by itself.
bool decodeBufferAccess(const Intrinsic &intrinsic, bool writes) {
  const auto &[name, generation, call, decoder] = intrinsic;
  Value *data = writes ? call.getArgOperand(0) : &call;
  const uint32_t bytes = decoder.getBytes(data->getType());
  if (bytes % 4 && bytes > 2)
    return false;
  const uint32_t part = std::min(bytes, 4U);
  const Registers words = writes ? decoder.getWords(data)
                                 : decoder.freshWords(divideCeil(bytes, 4));
  for (auto [index, word] : enumerate(words)) {
    const auto [isInside, address] =
        locate(intrinsic, writes, writes + 1, 4 * index, part);
    emitTransfer(decoder, {false, writes, part, part}, isInside, address, word);
  }
  return writes || decoder.setWords(&call, words);
}

/// A wave's loads to LDS are an actor of their own, whose time is their number.
class LoadsToLds final : public VendorState {
public:
  explicit LoadsToLds(Cluster &cluster)
      : cluster(cluster), started(cluster.waves.size()) {}

  static Epoch start(Wave &wave) {
    ++wave.cluster.getVendorState<LoadsToLds>().started[wave.actor];
    return latest(wave);
  }
  static Epoch latest(Wave &wave) {
    return {static_cast<uint32_t>(wave.cluster.waves.size()) + wave.actor,
            wave.cluster.getVendorState<LoadsToLds>().started[wave.actor]};
  }

  void finish(Wave &wave) override {
    if (!wave.hasSeen(latest(wave)))
      wave.fail(0, "the wave ends while a load to LDS may be under way");
  }
  std::string describeActor(uint32_t actor) const override {
    return "a load to LDS of " +
           cluster.waves[actor - started.size()].describe();
  }

private:
  Cluster &cluster;
  std::vector<uint32_t> started;
};

/// Lane i writes its 16 bytes at M0 + 16 i. Words that are out of range are
/// written as zeros.
bool decodeLoadToLds(const Intrinsic &intrinsic, bool isBuffer) {
  const auto &[name, generation, call, decoder] = intrinsic;
  constexpr uint32_t bytes = 16, words = bytes / 4;
  if (generation != Generation::Cdna4 || intrinsic.immediate(2) != bytes ||
      intrinsic.immediate(isBuffer ? 5 : 3) != 0)
    return false;
  Registers inputs = {intrinsic.input(1)};
  for (uint32_t step = 0; step < bytes; step += 4) {
    const BufferAccess place =
        isBuffer ? locate(intrinsic, 0, 3, step, 4)
                 : BufferAccess{decoder.constant(1),
                                addBytes(decoder, intrinsic.input(0), step)};
    inputs.append({place.isInside, place.address});
  }
  return decoder.act({}, inputs, [](Wave &wave, Operands operands) {
    SharedMemory &shared = wave.group.shared;
    shared.begin({wave, true, LoadsToLds::start(wave)});
    ++wave.cluster.counts.globalAccesses;
    const uint32_t m0 = operands.input(0)[wave.firstLane()];
    for (unsigned lane : wave.lanes()) {
      if (operands.input(0)[lane] != m0)
        return wave.fail(lane,
                         "the lanes of a load to LDS differ in its target");
      uint32_t data[words] = {};
      for (uint32_t word = 0; word < words; ++word) {
        if (!operands.input(1 + 2 * word)[lane])
          continue;
        const std::byte *source = wave.findGlobal(
            lane, operands.input<uint64_t>(2 + 2 * word)[lane], 4, 4, false);
        if (!source)
          return false;
        std::memcpy(&data[word], source, 4);
      }
      if (!shared.write(lane, m0 + bytes * lane, data, bytes, bytes))
        return false;
    }
    return true;
  });
}

/// Other loads share vmcnt, so only a wait for 0 is sure to end those to LDS.
bool decodeWait(const Intrinsic &intrinsic) {
  constexpr uint64_t vmcnt = 0xc00f;
  if (intrinsic.generation != Generation::Cdna4 ||
      intrinsic.immediate(0) & vmcnt)
    return true;
  return intrinsic.decoder.act({}, {}, [](Wave &wave, Operands) {
    wave.clock.advance(LoadsToLds::latest(wave));
    return true;
  });
}

/// DS_READ_B64_TR_B16. Each lane reads four elements. Among 16 lanes, element n
/// of lane i then comes from lane 4 n + i / 4, where it was element i mod 4.
bool decodeTransposingRead(const Intrinsic &intrinsic) {
  const auto &[name, generation, call, decoder] = intrinsic;
  if (generation != Generation::Cdna4)
    return false;
  const Registers read = decoder.freshWords(2);
  emitTransfer(decoder, {true, false, 8, 8}, decoder.constant(1),
               intrinsic.input(0), read);
  return decoder.act(
      decoder.define(&call), read, [](Wave &wave, Operands operands) {
        if (!wave.requireAllLanes())
          return false;
        for (unsigned lane : wave.lanes())
          for (unsigned element = 0; element < 4; ++element) {
            const unsigned source =
                lane / 16 * 16 + 4 * element + lane % 16 / 4;
            operands.result(element)[lane] =
                operands.input(lane % 4 / 2)[source] >> 16 * (lane % 2) &
                0xffff;
          }
        return true;
      });
}

} // namespace

bool decodeMemory(const Intrinsic &intrinsic) {
  const StringRef name = intrinsic.name;
  if (name == "s.waitcnt")
    return decodeWait(intrinsic);
  if (name == "ds.read.tr16.b64")
    return decodeTransposingRead(intrinsic);
  if (name == "raw.ptr.buffer.load.lds" || name == "global.load.lds")
    return decodeLoadToLds(intrinsic, name.starts_with("raw"));
  if (name == "make.buffer.rsrc")
    return decodeResource(intrinsic);
  if (name == "raw.ptr.buffer.load" || name == "raw.ptr.buffer.store")
    return decodeBufferAccess(intrinsic, name.ends_with("store"));
  return false;
}

} // namespace tilefuse::simulator::amdgpu
