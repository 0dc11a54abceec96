// Matrices in shared memory: putting them there, and multiplying them without
// tensor cores.

#include "codegen/gpu/SharedMatrix.h"

#include <numeric>

using namespace mlir;
using namespace tilefuse;
using tile::Index;
using tile::Layout;
using tile::SharedType;

namespace {

constexpr int64_t chunkBytes = SharedMatrix::chunkBytes;

class Matrix {
public:
  Matrix(Thread &thread, Value buffer)
      : t(thread), type(cast<SharedType>(buffer.getType())),
        offset(thread.scalar(buffer)),
        elementBytes(tile::storageBytes(type.getElementType())) {}

  llvm::Value *pointer(llvm::Value *row, llvm::Value *column) const {
    return t.sharedPointer(t.b.CreateAdd(offset, t.swizzle(type, row, column)));
  }

  /// Neighbours in a row, converted to `result`.
  Registers load(llvm::Value *row, llvm::Value *column, int64_t count,
                 llvm::Type *result) const {
    Registers elements =
        t.fromWords(t.loadWords(pointer(row, column), count * elementBytes),
                    t.typeOf(type), count);
    for (llvm::Value *&element : elements)
      element = t.scalars.convertFloat(element, result);
    return elements;
  }

  int64_t chunk() const { return chunkBytes / elementBytes; }

  Thread &t;
  SharedType type;
  llvm::Value *offset;
  int64_t elementBytes;
};

/// Calls `store` with each run of the thread's elements that lie together in a
/// chunk along `dim`: its first offset, its words and its bytes.
void forEachRun(Thread &t, Value tile, int64_t dim,
                function_ref<void(const Index &, Words, int64_t)> store) {
  Layout layout = tile::layoutOf(tile.getType());
  int64_t bytes = tile::storageBytes(tile::elementOf(tile.getType()));
  int64_t run = std::gcd(layout.runLength(dim), chunkBytes / bytes);
  for (int64_t reg = 0; reg < layout.registerCount(); ++reg) {
    Index first = layout.offsetOf(reg, 2);
    if (first[dim] % run != 0)
      continue;
    Registers elements;
    for (Index offset = first; std::ssize(elements) < run; ++offset[dim])
      elements.push_back(t.at(tile, offset));
    store(first, t.toWords(elements), run * bytes);
  }
}

} // namespace

void tilefuse::emitSlot(Thread &t, tile::SlotOp op) {
  llvm::Value *offset =
      t.b.CreateMul(t.scalar(op.getIndex()), t.i32(op.getType().getBytes()));
  t.set(op, {t.b.CreateAdd(offset, t.i32(op.getOffset().value_or(0)))});
}

void tilefuse::emitSharedStore(Thread &t, tile::SharedStoreOp op) {
  Layout layout = tile::layoutOf(op.getSource().getType());
  // Lanes that write the same bytes do no harm, and spare the main loop a
  // branch on which they differ.
  Layout writers = layout;
  if (t.chip.countsLoadsInOrder)
    writers.lanes = {{t.chip.waveSize, 0, 1}};
  t.when(t.holdsOriginal(writers), [&] {
    llvm::Value *row = t.firstIndex(layout, 0),
                *column = t.firstIndex(layout, 1);
    SharedMatrix matrix(t, op.getSlot(), row, column);
    // In a row collapsed from, say, 2 x 48, adding a step may carry.
    bool carries = llvm::any_of(
        llvm::concat<tile::Digit>(layout.registers, layout.lanes, layout.warps),
        [](tile::Digit digit) {
          return digit.dim == 1 && !llvm::isPowerOf2_64(digit.stride);
        });
    auto locate = [&](const Index &offset) {
      if (!carries)
        return matrix.pointer(offset[0], offset[1]);
      return SharedMatrix(t, op.getSlot(), row,
                          t.b.CreateAdd(column, t.i32(offset[1])))
          .pointer(offset[0], 0);
    };
    forEachRun(t, op.getSource(), matrix.chunkDim(),
               [&](const Index &offset, Words words, int64_t bytes) {
                 t.storeWords(words, locate(offset), bytes);
               });
  });
}

void tilefuse::emitBarrier(Thread &t, tile::BarrierOp) {
  if (tile::contains<tile::AsyncCopyOp>(t.kernel))
    t.vendor.waitForAsyncCopies();
  t.vendor.publishShared();
  t.vendor.barrier();
}

void tilefuse::emitStage(Thread &t, tile::StageOp op) {
  t.set(op, {t.i32(op.getOffset().value_or(0))});
  Matrix matrix(t, op);
  Layout layout = tile::layoutOf(op.getSource().getType());
  auto barrier = [&] {
    if (op.getByWarpgroup())
      t.vendor.warpgroupBarrier(t);
    else if (!op.getIsSplit())
      t.vendor.barrier();
  };
  // The buffer's last readers must be done.
  barrier();
  if (!t.vendor.storeBlocks(t, op.getSource(), t.scalar(op)))
    t.when(t.holdsOriginal(layout), [&] {
      llvm::Value *row = t.firstIndex(layout, 0),
                  *column = t.firstIndex(layout, 1);
      forEachRun(t, op.getSource(), 1,
                 [&](const Index &offset, Words words, int64_t bytes) {
                   t.storeWords(
                       words,
                       matrix.pointer(t.b.CreateAdd(row, t.i32(offset[0])),
                                      t.b.CreateAdd(column, t.i32(offset[1]))),
                       bytes);
                 });
    });
  t.vendor.publishShared();
  barrier();
}

void tilefuse::emitSharedLoad(Thread &t, tile::SharedLoadOp op) {
  Matrix matrix(t, op.getSource());
  Layout layout = tile::layoutOf(op.getType());
  int64_t run = std::gcd(layout.runLength(1), matrix.chunk());
  llvm::Value *row = t.firstIndex(layout, 0), *column = t.firstIndex(layout, 1);
  Registers elements(layout.registerCount());
  for (int64_t reg = 0; reg < layout.registerCount(); ++reg) {
    Index offset = layout.offsetOf(reg, 2);
    if (offset[1] % run != 0)
      continue;
    Registers loaded = matrix.load(t.b.CreateAdd(row, t.i32(offset[0])),
                                   t.b.CreateAdd(column, t.i32(offset[1])), run,
                                   t.typeOf(op.getType()));
    for (llvm::Value *element : loaded) {
      elements[layout.registerAt(offset)] = element;
      ++offset[1];
    }
  }
  t.set(op, elements);
}

void tilefuse::emitZeroRows(Thread &t, tile::ZeroRowsOp op) {
  Matrix matrix(t, op.getBuffer());
  Layout layout = tile::layoutOf(op.getKeep().getType());
  llvm::Value *original = t.holdsOriginal(layout);
  for (auto [reg, keep] : llvm::enumerate(t.get(op.getKeep()))) {
    llvm::Value *row = t.b.CreateAdd(t.firstIndex(layout, 0),
                                     t.i32(layout.offsetOf(reg, 2)[0]));
    t.when(t.b.CreateAnd(original, t.b.CreateNot(keep)), [&] {
      t.repeat({t.i32(0)}, [&](Registers &column) {
        t.storeWords(Registers(chunkBytes / 4, t.i32(0)),
                     matrix.pointer(row, column[0]), chunkBytes);
        column[0] = t.b.CreateAdd(column[0], t.i32(matrix.chunk()));
        return t.b.CreateICmpULT(column[0], t.i32(matrix.type.getColumns()));
      });
    });
  }
  t.vendor.publishShared();
  t.vendor.barrier();
}

void tilefuse::emitMultiplyAdds(Thread &t, tile::MatmulOp op) {
  llvm::IRBuilder<> &b = t.b;
  Matrix lhs(t, op.getLhs()), rhs(t, op.getRhs());
  Layout layout = tile::layoutOf(op.getType());
  llvm::Type *type = t.typeOf(op.getType());
  int64_t steps = lhs.chunk(), run = std::gcd(layout.runLength(1), steps);
  llvm::Value *firstRow = t.firstIndex(layout, 0);
  llvm::Value *firstColumn = t.firstIndex(layout, 1);
  auto plus = [&](llvm::Value *index, int64_t step) {
    return b.CreateAdd(index, t.i32(step));
  };

  Registers sums = op.getAccumulator()
                       ? t.get(op.getAccumulator())
                       : Registers(layout.registerCount(),
                                   llvm::Constant::getNullValue(type));
  sums.push_back(t.i32(0));
  sums = t.repeat(sums, [&](Registers &carried) {
    llvm::Value *&depth = carried.back();
    // For each of the thread's rows and columns, one chunk of the depth.
    llvm::SmallDenseMap<int64_t, Registers> rows, columns;
    auto loadColumns = [&](int64_t column) {
      if (op.getTransposed()) {
        columns[column] =
            rhs.load(plus(firstColumn, column), depth, steps, type);
        return;
      }
      for (int64_t step = 0; step < steps; ++step)
        for (auto [next, element] : llvm::enumerate(rhs.load(
                 plus(depth, step), plus(firstColumn, column), run, type)))
          columns[column + static_cast<int64_t>(next)].push_back(element);
    };
    for (int64_t reg = 0; reg < layout.registerCount(); ++reg) {
      Index offset = layout.offsetOf(reg, 2);
      if (!rows.contains(offset[0]))
        rows[offset[0]] =
            lhs.load(plus(firstRow, offset[0]), depth, steps, type);
      if (!columns.contains(offset[1]))
        loadColumns(offset[1]);
      for (auto [left, right] : llvm::zip(rows[offset[0]], columns[offset[1]]))
        carried[reg] = b.CreateFMA(left, right, carried[reg]);
    }
    depth = plus(depth, steps);
    return b.CreateICmpULT(depth, t.i32(lhs.type.getColumns()));
  });
  sums.pop_back();
  t.set(op, sums);
}
