// Loads and stores of global memory, as wide as layout and view allow.

#include "codegen/gpu/Access.h"
#include "codegen/gpu/SharedMatrix.h"

using namespace mlir;
using namespace tilefuse;
using tile::Index;
using tile::Layout;

namespace {

/// In an MMA layout, four neighbouring lanes hold one word each of every 16
/// bytes. This is the layout in which each of them holds 16 bytes instead.
std::optional<Layout> widenRuns(const Access &access) {
  const Layout &old = access.layout;
  int64_t dim = access.dim, run = 4 / access.type.getElementBytes();
  if (run < 2 || access.contiguous != 4 * run || old.runLength(dim) != run ||
      old.lanes.front() != tile::Digit{4, dim, run} || access.maskVaries())
    return std::nullopt;
  Layout wide = old;
  auto *repeats = llvm::find_if(wide.registers, [&](tile::Digit digit) {
    return digit.dim == dim && digit.stride == 4 * run && digit.size % 4 == 0;
  });
  if (repeats == wide.registers.end())
    return std::nullopt;
  *repeats = {repeats->size / 4, dim, 16 * run};
  wide.registers.push_back({4, dim, run});
  wide.lanes.front().stride = 4 * run;
  return wide;
}

/// Moves elements from an MMA layout to its widened one, or back: the four
/// lanes transpose four words each.
Registers tradeWords(const Access &access, const Registers &elements,
                     const Layout &from, const Layout &to) {
  Thread &t = access.t;
  int64_t dim = access.dim, run = 4 / access.type.getElementBytes();
  Registers traded(elements.size());
  for (int64_t reg = 0; reg < from.registerCount(); ++reg) {
    Index first = from.offsetOf(reg, std::ssize(access.shape));
    if (first[dim] % (16 * run) != 0)
      continue;
    auto at = [&](const Layout &layout, int64_t step) {
      Index offset = first;
      offset[dim] += layout.runLength(dim) > run
                         ? step
                         : step / run * 4 * run + step % run;
      return layout.registerAt(offset);
    };
    Registers own;
    for (int64_t step = 0; step < 4 * run; ++step)
      own.push_back(elements[at(from, step)]);
    Registers words = t.toWords(own);
    for (unsigned bit : {1, 2}) {
      llvm::Value *upper = t.b.CreateIsNotNull(t.b.CreateAnd(t.lane, bit));
      for (unsigned low : {0U, 3 - bit}) {
        llvm::Value *&first = words[low], *&second = words[low | bit];
        llvm::Value *got =
            t.vendor.shuffleXor(t.b.CreateSelect(upper, first, second), bit);
        first = t.b.CreateSelect(upper, got, first);
        second = t.b.CreateSelect(upper, second, got);
      }
    }
    own = t.fromWords(words, own.front()->getType(), 4 * run);
    for (int64_t step = 0; step < 4 * run; ++step)
      traded[at(to, step)] = own[step];
  }
  return traded;
}

bool hasCopies(const Layout &layout) {
  return layout.lanes.empty() ||
         llvm::any_of(
             llvm::concat<const tile::Digit>(layout.lanes, layout.warps),
             std::mem_fn(&tile::Digit::isReplicated));
}

/// Where the eight rows of a panel start that a warp copies together.
llvm::Value *locateWarp(Thread &t, Value slot, const Layout &layout,
                        const Index &offset) {
  auto type = cast<tile::SharedType>(slot.getType());
  auto bytesTo = [&](int64_t dim, int64_t index) {
    return dim == 0 ? index * tile::SharedType::swizzle
                    : index / type.getPanelColumns() * type.getPanelBytes();
  };
  llvm::Value *own =
      t.sumDigits({.warps = layout.warps}, [&](tile::Digit digit) {
        return digit.isReplicated() ? 0 : bytesTo(digit.dim, digit.stride);
      });
  return t.sharedPointer(
      t.b.CreateAdd(t.b.CreateAdd(t.scalar(slot), own),
                    t.i32(bytesTo(0, offset[0]) + bytesTo(1, offset[1]))));
}

void update(Thread &t, tile::ReduceKind kind, llvm::Value *pointer,
            llvm::Value *value) {
  using Atomic = llvm::AtomicRMWInst;
  Atomic::BinOp operation = kind == tile::ReduceKind::Max     ? Atomic::Max
                            : value->getType()->isIntegerTy() ? Atomic::Add
                                                              : Atomic::FAdd;
  t.vendor.update(operation, pointer, value);
}

} // namespace

llvm::AtomicRMWInst *Vendor::update(llvm::AtomicRMWInst::BinOp operation,
                                    llvm::Value *pointer, llvm::Value *value) {
  return builder.CreateAtomicRMW(operation, pointer, value, llvm::MaybeAlign(),
                                 llvm::AtomicOrdering::Monotonic);
}

Registers Vendor::load(const Source &source, int64_t bytes, Thread &thread) {
  return thread.when(source.wanted,
                     Registers(llvm::divideCeil(bytes, 4), thread.i32(0)),
                     [&] { return thread.loadWords(source.pointer, bytes); });
}

void Vendor::store(ArrayRef<llvm::Value *> words, llvm::Value *pointer,
                   int64_t bytes, llvm::Value *wanted, Thread &thread) {
  thread.when(wanted, [&] { thread.storeWords(words, pointer, bytes); });
}

void tilefuse::emitLoad(Thread &t, tile::LoadOp op) {
  Access access(t, op, op.getType());
  llvm::Type *type = t.typeOf(op.getType());
  Layout layout = access.layout;
  if (op->hasAttr(tile::epilogueAttributeName) ||
      llvm::any_of(op->getUsers(), llvm::IsaPred<tile::MatmulOp>))
    access.layout = widenRuns(access).value_or(layout);
  SmallVector<Access::Run> runs = access.runs(/*maskEachElement=*/false);
  // Reading what the mask hides is harmless, and keeps the run whole.
  bool masksAfter = runs.front().registers.size() > 1 && access.maskVaries();
  int64_t bytes = access.bytes(runs.front());
  Access::Loaded words = access.readTile([&](Access::Locate locate) {
    Access::Loaded all;
    for (const Access::Run &run : runs) {
      Source source = locate(run.offset);
      if (access.mask && !masksAfter)
        source.wanted =
            t.b.CreateAnd(source.wanted, t.at(access.mask, run.offset));
      all.push_back(t.vendor.load(source, bytes, t));
    }
    return all;
  });
  Registers elements(layout.registerCount());
  for (auto [run, own] : llvm::zip_equal(runs, words)) {
    Registers loaded = t.fromWords(own, type, std::ssize(run.registers));
    for (auto [reg, element] : llvm::zip_equal(run.registers, loaded)) {
      elements[reg] = element;
      if (masksAfter)
        elements[reg] = t.b.CreateSelect(
            t.at(access.mask,
                 access.layout.offsetOf(reg, std::ssize(access.shape))),
            element, llvm::Constant::getNullValue(type));
    }
  }
  if (access.layout != layout)
    elements = tradeWords(access, elements, access.layout, layout);
  t.set(op, elements);
  // One thread will store what several have just loaded.
  if (op->hasAttr(tile::overwrittenAttributeName) && hasCopies(access.layout))
    t.vendor.barrier();
}

void tilefuse::emitAsyncCopy(Thread &t, tile::AsyncCopyOp op) {
  Access access(t, op, op.getType());
  SmallVector<Access::Run> runs = access.runs(/*maskEachElement=*/false);
  // A mask shared with a matmul imposes the MMA layout, which cannot be copied
  // asynchronously.
  int64_t bytes = access.bytes(runs.front());
  bool isAsync = bytes == SharedMatrix::chunkBytes &&
                 (!t.chip.copiesPanels ||
                  access.layout.lanes ==
                      tile::Digits{{8, 1, access.contiguous}, {8, 0, 1}});
  // Such lanes write in order, so the swizzle goes into what they read.
  access.isSwizzled = isAsync && t.chip.copiesPanels;
  std::optional<SharedMatrix> slot;
  if (!access.isSwizzled)
    slot.emplace(t, op.getSlot(), t.firstIndex(access.layout, 0),
                 t.firstIndex(access.layout, 1));
  t.when(t.holdsOriginal(access.layout), [&] {
    access.readTile([&](Access::Locate locate) {
      for (const Access::Run &run : runs) {
        Source source = locate(run.offset);
        if (access.mask)
          source.wanted =
              t.b.CreateAnd(source.wanted, t.at(access.mask, run.offset));
        llvm::Value *target =
            slot ? slot->pointer(run.offset[0], run.offset[1])
                 : locateWarp(t, op.getSlot(), access.layout, run.offset);
        if (isAsync)
          t.vendor.startAsyncCopy(target, source, t);
        else
          t.storeWords(t.vendor.load(source, bytes, t), target, bytes);
      }
      return Access::Loaded();
    });
  });
}

void tilefuse::emitStore(Thread &t, tile::StoreOp op) {
  Access access(t, op, op.getValue().getType());
  Registers elements = t.get(op.getValue());
  // The L2 cache takes an atomic a sector at a time, however little of it is
  // used.
  bool addsPairs =
      t.chip.addsFloatPairs && access.type.getElementType().isF32();
  if (op.getCombine())
    access.contiguous = std::gcd(access.contiguous, addsPairs ? 2 : 1);
  if (std::optional<Layout> wide = widenRuns(access)) {
    elements = tradeWords(access, elements, access.layout, *wide);
    access.layout = *wide;
  }
  llvm::Value *original = t.holdsOriginal(access.layout);
  for (const Access::Run &run : access.runs(/*maskEachElement=*/true)) {
    Source place = access.locate(run.offset);
    llvm::Value *pointer = place.pointer;
    llvm::Value *wanted = t.b.CreateAnd(place.wanted, original);
    if (access.mask)
      wanted = t.b.CreateAnd(wanted, t.at(access.mask, run.offset));
    Registers own;
    for (int64_t reg : run.registers)
      own.push_back(elements[reg]);
    if (op.getCombine() && own.size() == 2)
      t.vendor.addPair(t.toWords(own), pointer, wanted);
    else if (std::optional<tile::ReduceKind> kind = op.getCombine())
      t.when(wanted, [&] { update(t, *kind, pointer, own.front()); });
    else
      t.vendor.store(t.toWords(own), pointer, access.bytes(run), wanted, t);
  }
}
