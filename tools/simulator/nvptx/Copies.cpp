// Asynchronous copies: cp.async by each thread, and boxes by TMA.
#include "tools/simulator/nvptx/Nvptx.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace tilefuse::simulator::nvptx {
namespace {

/// Inputs are the target, the source, and how many bytes to read. Zeros follow.
bool copyByThreads(Wave &wave, Operands operands, uint32_t bytes) {
  SharedMemory &shared = wave.group.shared;
  shared.begin({wave, true, State::of(wave).getOpenGroup(wave, Actor::Copies)});
  ++wave.cluster.counts.globalAccesses;
  for (unsigned lane : wave.lanes()) {
    std::byte data[16] = {};
    const uint32_t wanted = operands.input(2)[lane];
    if (wanted > bytes)
      return wave.fail(lane, "cp.async's source is larger than the copy");
    if (wanted) {
      const std::byte *source = wave.findGlobal(
          lane, operands.input<uint64_t>(1)[lane], wanted, bytes, false);
      if (!source)
        return false;
      std::memcpy(data, source, wanted);
    }
    if (!shared.write(lane, operands.input(0)[lane], data, bytes, bytes))
      return false;
  }
  return true;
}

/// One copy between a tensor and shared memory.
class Box {
public:
  /// Inputs are the map, the shared address, a barrier, and the coordinates.
  Box(Wave &wave, unsigned lane, Operands operands)
      : wave(wave), lane(lane), address(operands.input(1)[lane]) {
    for (size_t i = 3; i + 1 < operands.inputCount(); ++i)
      origin.push_back(operands.input<int32_t>(i)[lane]);
    const std::vector<TensorMap> &maps = wave.cluster.grid.tensorMaps;
    if (const uint64_t index = operands.input<uint64_t>(0)[lane];
        index < maps.size())
      map = &maps[index];
  }

  bool check(bool isLoad) const {
    constexpr uint32_t sharedAlignment = 128, unit = 16;
    if (!map || map->axes.size() != origin.size())
      return wave.fail(lane,
                       "the tensor map is that of an empty tensor, or has "
                       "another rank than the copy");
    if (address % sharedAlignment || origin[0] * map->elementBytes % unit)
      return wave.fail(lane, formatv("misaligned copy between column {0} and "
                                     "shared address {1}",
                                     origin[0], address));
    return isLoad || all_of(origin, [](int64_t index) { return index >= 0; }) ||
           wave.fail(lane, "a bulk store starts at a negative index");
  }

  uint32_t getRowBytes() const { return map->axes[0].box * map->elementBytes; }
  int64_t countRows() const {
    int64_t rows = 1;
    for (const TensorMap::Axis &axis : drop_begin(map->axes))
      rows *= axis.box;
    return rows;
  }

  /// Outside the tensor, a load gives zeros and a store does nothing.
  bool copy(SharedMemory &shared, bool isLoad) const {
    constexpr int64_t chunk = 16;
    const int64_t rowBytes = getRowBytes();
    const int64_t pitch = std::max<int64_t>(rowBytes, map->swizzleBytes);
    const int64_t first = origin[0] * map->elementBytes;
    const int64_t end = map->axes[0].extent * map->elementBytes;
    ++wave.cluster.counts.globalAccesses;
    for (int64_t row = 0, rows = countRows(); row < rows; ++row) {
      const std::optional<uint64_t> rowAddress = findRow(row);
      for (int64_t offset = 0; offset < rowBytes; offset += chunk) {
        const int64_t at = first + offset, bytes = std::min(chunk, end - at);
        const bool isOutside = !rowAddress || at < 0 || bytes <= 0;
        if (isOutside && !isLoad)
          continue;
        std::byte *near = shared.touch(
            lane, swizzle(address + row * pitch + offset, map->swizzleBytes),
            chunk, chunk);
        if (!near)
          return false;
        if (isLoad)
          std::memset(near, 0, chunk);
        if (isOutside)
          continue;
        std::byte *far =
            wave.findGlobal(lane, *rowAddress + at, bytes, chunk, !isLoad);
        if (!far)
          return false;
        std::memcpy(isLoad ? near : far, isLoad ? far : near, bytes);
      }
    }
    return true;
  }

private:
  std::optional<uint64_t> findRow(int64_t row) const {
    uint64_t found = map->address;
    for (auto [axis, start] : drop_begin(zip_equal(map->axes, origin))) {
      const int64_t index = start + row % axis.box;
      if (index < 0 || index >= axis.extent)
        return std::nullopt;
      found += index * axis.strideBytes;
      row /= axis.box;
    }
    return found;
  }

  Wave &wave;
  unsigned lane;
  uint32_t address;
  const TensorMap *map = nullptr;
  SmallVector<int64_t, 5> origin;
};

bool loadBox(Wave &wave, unsigned lane, Operands operands) {
  const Box box(wave, lane, operands);
  Mbarrier *barrier =
      box.check(/*isLoad=*/true)
          ? joinPhase(wave, lane, {&wave.group, operands.input(2)[lane]})
          : nullptr;
  return barrier &&
         box.copy(State::of(wave).beginVisit(wave, wave.group, true,
                                             barrier->phase(), true),
                  /*isLoad=*/true) &&
         countDown(wave, lane, *barrier, 0,
                   box.countRows() * box.getRowBytes());
}

bool storeBox(Wave &wave, unsigned lane, Operands operands) {
  const Box box(wave, lane, operands);
  State &state = State::of(wave);
  const Epoch group = state.getOpenGroup(wave, Actor::BulkCopies);
  return box.check(/*isLoad=*/false) &&
         box.copy(state.beginVisit(wave, wave.group, false, group, true),
                  /*isLoad=*/false);
}

} // namespace

bool decodeCopy(StringRef name, CallInst &call, Decoder &decoder) {
  if (!name.consume_front("cp.async."))
    return false;
  if (name == "commit.group")
    return emitCommit(decoder, Actor::Copies);
  if (name == "wait.all")
    return emitCommit(decoder, Actor::Copies) &&
           emitWait(decoder, Actor::Copies, 0);
  if (name == "wait.group")
    return emitWait(decoder, Actor::Copies,
                    cast<ConstantInt>(call.getArgOperand(0))->getZExtValue());
  uint32_t bytes = 0;
  if (!name.consume_front("ca.shared.global.") &&
      !name.consume_front("cg.shared.global."))
    return false;
  const bool hasSize = name.consume_back(".s");
  to_integer(name, bytes);
  const Register target = decoder.getWords(call.getArgOperand(0)).front();
  decoder.countBankConflicts(decoder.constant(1), target, bytes,
                             /*writes=*/true);
  return decoder.act(
      {},
      {target, decoder.one(call.getArgOperand(1)),
       hasSize ? decoder.one(call.getArgOperand(2)) : decoder.constant(bytes)},
      [=](Wave &wave, Operands operands) {
        return copyByThreads(wave, operands, bytes);
      });
}

/// Inputs are the address and the bytes, which must lie in a tensor.
static bool checkPrefetch(Wave &wave, unsigned lane, Operands operands) {
  constexpr uint32_t chunk = 16;
  const uint64_t first = operands.input<uint64_t>(0)[lane];
  const uint32_t bytes = operands.input(1)[lane];
  if (bytes == 0 || bytes % chunk)
    return wave.fail(lane, formatv("a prefetch cannot take {0} bytes", bytes));
  return wave.findGlobal(lane, first, chunk, chunk, false) &&
         wave.findGlobal(lane, first + bytes - chunk, chunk, chunk, false);
}

bool decodeBulkCopy(Statement &statement) {
  Decoder &decoder = statement.decoder;
  if (statement.is("prefetch.tensormap"))
    return true;
  if (statement.is("cp.async.bulk.prefetch.L2.global"))
    return actByLane(statement, {statement.readOne(0), statement.readOne(1)},
                     checkPrefetch);
  if (statement.is("cp.async.bulk.commit_group"))
    return emitCommit(decoder, Actor::BulkCopies);
  if (statement.is("cp.async.bulk.wait_group"))
    return emitWait(decoder, Actor::BulkCopies, statement.immediate(0));
  const bool isLoad = statement.has("mbarrier::complete_tx::bytes");
  if (!statement.is("cp.async.bulk.tensor") ||
      statement.size() != (isLoad ? 3 : 2))
    return false;
  Registers inputs = statement.read(isLoad ? 1 : 0);
  if (!statement.has(utostr(inputs.size() - 1) + "d"))
    return false;
  inputs.insert(inputs.begin() + 1,
                {statement.readWord(isLoad ? 0 : 1),
                 isLoad ? statement.readWord(2) : decoder.constant(0)});
  return actByLane(statement, inputs, isLoad ? loadBox : storeBox);
}

} // namespace tilefuse::simulator::nvptx
