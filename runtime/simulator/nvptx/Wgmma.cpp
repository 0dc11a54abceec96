// Asynchronous products of a warpgroup. Each wave computes its own 16 rows.
//
// Until a wait, the registers of the sums hold only tickets for them. Tickets
// are NaNs, so using one too early spoils the result.
#include "runtime/simulator/nvptx/Nvptx.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace tilefuse::simulator::nvptx {
namespace {

constexpr unsigned waveRows = 16, depth = 16, maxColumns = 256;

/// A signalling NaN, which no arithmetic gives.
struct Ticket {
  static constexpr uint32_t ticketTag = 0x7F9;

  static std::optional<Ticket> read(const uint32_t *lanes) {
    const auto ticket = std::bit_cast<Ticket>(lanes[0]);
    return ticket.tag == ticketTag ? std::optional(ticket) : std::nullopt;
  }

  uint32_t item : 7, product : 5, version : 8, tag : 12 = ticketTag;
};

/// In Product::sums.
unsigned positionOf(unsigned lane, unsigned item) {
  const auto [row, column] = placeInFragment(lane, item);
  return column * waveRows + row;
}

struct Shape {
  unsigned columns;
  bool isBFloat, hasLeftInRegisters, transposesLeft, transposesRight;
};

/// Reads `count` rows of A or columns of B. The result is indexed by those and
/// then the depth, or the other way round if the operand is transposed.
bool readOperand(SharedMemory &shared, uint64_t descriptor, unsigned first,
                 unsigned count, bool isTransposed, uint16_t *elements) {
  constexpr unsigned chunk = 16, chunkElements = 8;
  auto field = [&](unsigned shift) -> uint32_t {
    return (descriptor >> shift & 0x3FFF) * chunk;
  };
  const uint32_t start = field(0), leading = field(16), stride = field(32);
  const uint32_t mode = descriptor >> 62, width = mode ? 256 >> mode : chunk;
  auto read = [&](uint32_t offset) {
    const std::byte *place =
        shared.touch(0, swizzle(start + offset, width), chunk, chunk);
    if (place)
      std::memcpy(std::exchange(elements, elements + chunkElements), place,
                  chunk);
    return place != nullptr;
  };

  // The canonical layouts. Without a swizzle, the offsets have other meanings.
  if (!isTransposed) {
    for (unsigned i = first; i < first + count; ++i)
      for (unsigned part = 0; part < depth / chunkElements; ++part)
        if (!read(i % 8 * width + i / 8 * stride +
                  part * (mode ? chunk : leading)))
          return false;
    return true;
  }
  for (unsigned k = 0; k < depth; ++k)
    for (unsigned byte = 2 * first; byte < 2 * (first + count); byte += chunk)
      if (!read((byte & (width - 1)) + k % 8 * width +
                (byte >> std::countr_zero(width)) * (mode ? leading : stride) +
                k / 8 * (mode ? stride : leading)))
        return false;
  return true;
}

class Wgmma {
public:
  /// Inputs are whether to add, B's descriptor, A's descriptor or its four
  /// words, and the earlier sums.
  Wgmma(Wave &wave, Operands operands, Shape shape)
      : wave(wave), state(State::of(wave)), operands(operands), shape(shape),
        firstSum(shape.hasLeftInRegisters ? 6 : 3) {}

  bool run() {
    if (!wave.requireAllLanes())
      return false;
    const Epoch group = state.getOpenGroup(wave, Actor::Products);
    SharedMemory &shared =
        state.beginVisit(wave, wave.group, false, group, true);
    uint16_t bits[maxColumns * depth];
    float left[depth * waveRows], right[maxColumns * depth];
    if (!readLeft(shared, bits))
      return false;
    widenAll(bits, left, std::size(left), shape.isBFloat);
    if (!readOperand(shared, *operands.input<uint64_t>(1), 0, shape.columns,
                     shape.transposesRight, bits))
      return false;
    widenAll(bits, right, size_t{shape.columns} * depth, shape.isBFloat);

    const std::optional<uint32_t> index = findSums();
    if (!index)
      return false;
    Product &product = state[wave].products[*index];
    multiplyMatrices(right, left, product.sums.data(), shape.columns, waveRows,
                     depth, shape.transposesRight);
    product.group = group.time;
    ++product.version;
    ++state[wave].productCount;
    for (uint32_t item = 0; item < operands.resultCount(); ++item)
      std::fill_n(operands.result<Ticket>(item), 32,
                  Ticket{item, *index, product.version});
    return true;
  }

private:
  /// Gives this wave's rows, indexed by the depth first.
  bool readLeft(SharedMemory &shared, uint16_t *bits) const {
    if (shape.hasLeftInRegisters) {
      for (unsigned item = 0; item < 8; ++item)
        for (unsigned lane = 0; lane < 32; ++lane)
          bits[positionOf(lane, item)] =
              operands.input(2 + item / 2)[lane] >> 16 * (item % 2);
      return true;
    }
    if (!readOperand(shared, *operands.input<uint64_t>(2),
                     wave.index % 4 * waveRows, waveRows, shape.transposesLeft,
                     bits))
      return false;
    for (unsigned row = 0; !shape.transposesLeft && row < waveRows; ++row)
      for (unsigned k = 0; k < row; ++k)
        std::swap(bits[row * depth + k], bits[k * waveRows + row]);
    return true;
  }

  /// The product that holds the earlier sums. Nothing after failing.
  std::optional<uint32_t> findSums() const {
    State::OfWave &own = state[wave];
    const bool adds = *operands.input(0) && operands.inputCount() > firstSum;
    const size_t size = size_t{shape.columns} * waveRows;
    if (auto first =
            adds ? Ticket::read(operands.input(firstSum)) : std::nullopt) {
      const Product &product = own.products[first->product];
      bool isSame = product.sums.size() == size;
      for (uint32_t item = 0; item < operands.resultCount(); ++item)
        isSame &= *operands.input(firstSum + item) ==
                  std::bit_cast<uint32_t>(
                      Ticket{item, first->product, product.version});
      if (isSame)
        return uint32_t{first->product};
      wave.fail("wgmma adds to sums that are still being computed in another "
                "shape or order");
      return std::nullopt;
    }
    const uint32_t index = own.chains++ % own.products.size();
    std::vector<float> &sums = own.products[index].sums;
    sums.assign(size, 0);
    for (unsigned item = 0; adds && item < operands.resultCount(); ++item)
      for (unsigned lane = 0; lane < 32; ++lane)
        sums[positionOf(lane, item)] =
            operands.input<float>(firstSum + item)[lane];
    return index;
  }

  Wave &wave;
  State &state;
  Operands operands;
  Shape shape;
  size_t firstSum;
};

/// Trades the tickets among the inputs for their sums.
bool redeem(Wave &wave, Operands operands) {
  State &state = State::of(wave);
  for (size_t i = 0; i < operands.resultCount(); ++i) {
    const std::optional<Ticket> ticket = Ticket::read(operands.input(i));
    if (!ticket) {
      std::copy_n(operands.input(i), 32, operands.result(i));
      continue;
    }
    const Product &product = state[wave].products[ticket->product];
    if (ticket->version != product.version % 256 ||
        !wave.hasSeen({state.getActor(wave, Actor::Products), product.group}))
      return wave.fail(
          "this wait does not finish the wgmma whose sums it takes");
    for (unsigned lane = 0; lane < 32; ++lane)
      operands.result<float>(i)[lane] =
          product.sums[positionOf(lane, ticket->item)];
  }
  return wave.requireAllLanes();
}

bool decodeProduct(Statement &statement) {
  StringRef rest = statement.opcode;
  Shape shape{.hasLeftInRegisters = statement.parts(1).size() == 4};
  if (!rest.consume_front("wgmma.mma_async.sync.aligned.m64n") ||
      rest.consumeInteger(10, shape.columns) ||
      !is_contained({"k16.f32.f16.f16", "k16.f32.bf16.bf16"}, rest) ||
      shape.columns % 8 || shape.columns > maxColumns ||
      statement.parts(0).size() != shape.columns / 2 ||
      statement.size() != (shape.hasLeftInRegisters ? 7 : 8) ||
      statement.immediate(4) != 1 || statement.immediate(5) != 1)
    return false;
  shape.isBFloat = rest.ends_with("bf16");
  shape.transposesLeft = !shape.hasLeftInRegisters && statement.immediate(6);
  shape.transposesRight = statement.immediate(statement.size() - 1);

  Decoder &decoder = statement.decoder;
  Registers inputs = {statement.readOne(3), statement.readOne(2)};
  inputs.append(statement.read(1));
  if (inputs[0] != decoder.constant(0))
    inputs.append(statement.read(0));
  const Registers sums = decoder.freshWords(shape.columns / 2);
  decoder.act(sums, inputs, [=](Wave &wave, Operands operands) {
    return Wgmma(wave, operands, shape).run();
  });
  return statement.write(0, sums);
}

} // namespace

bool decodeWgmma(Statement &statement) {
  Decoder &decoder = statement.decoder;
  if (statement.guard != decoder.constant(1))
    return false;
  if (statement.is("wgmma.fence"))
    return true;
  if (statement.is("wgmma.commit_group"))
    return emitCommit(decoder, Actor::Products);
  if (!statement.is("wgmma.wait_group"))
    return decodeProduct(statement);

  // The wait holds the sums as operands that its text does not name.
  emitWait(decoder, Actor::Products, statement.immediate(0));
  Type *type = statement.call.getType();
  Registers tickets, sums;
  for (auto [number, field] :
       enumerate(type->isStructTy() ? type->subtypes() : ArrayRef(type))) {
    auto entry = statement.names.find("$" + utostr(number));
    if (field->isFloatTy() && entry != statement.names.end())
      tickets.push_back(
          std::exchange(entry->second, sums.emplace_back(decoder.fresh())));
  }
  return decoder.act(sums, tickets, redeem);
}

} // namespace tilefuse::simulator::nvptx
