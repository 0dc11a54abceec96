// The values of a group's indices inside its kernel, and the loads and stores
// at them.

#ifndef TILEFUSE_LOWERING_EMIT_ROWS_COORDINATES_H
#define TILEFUSE_LOWERING_EMIT_ROWS_COORDINATES_H

#include "lowering/TileBuilder.h"
#include "lowering/emit/rows/Grid.h"

namespace tilefuse::fusion {

/// It knows the atoms of one scope. Copy it before a loop, and restore it
/// after.
class Coordinates {
public:
  /// Places the rows of `workTile`, and every column axis that needs no loop.
  Coordinates(TileBuilder &builder, KernelPlan &plan, const Grid &grid,
              mlir::Value workTile);

  /// For a tile of attention, whose columns are all of `along`'s last axes.
  /// `rows` has the batch, the head and the token, each an i32 scalar or a
  /// tile. If `tokensFollow`, the token is that of the first row. Only rows in
  /// `mask`, which may be null, are stored.
  Coordinates(TileBuilder &builder, KernelPlan &plan, const TileAxes &along,
              tile::Index shape, mlir::ValueRange rows, bool tokensFollow,
              mlir::Value mask);

  const Grid &getGrid() const { return *grid; }
  mlir::Value getPart() const { return part; }
  /// Lets the tile hold a block of the summed rows. Returns a mask of those
  /// that exist, unless all do.
  mlir::Value placeSummedRows(mlir::Value block);

  /// Whether the axis has a value here. If not, it needs a loop.
  bool isPlaced(const Atom *axis) const { return known.contains(axis); }
  /// Whether each of `axes` has one value in all the tile.
  bool isUniform(const Atoms &axes) const;
  /// The elements of a column axis that one tile holds.
  int64_t getStep(const Atom *axis) const { return shape[dims.at(axis)]; }
  /// Lets the tile start at `start` along a column axis.
  void place(const Atom *axis, mlir::Value start);
  void define(const Atom *atom, mlir::Value index);
  /// Gives a column axis one value for each row.
  void pin(const Atom *axis, mlir::Value index) { known[axis] = {index}; }

  /// `shape`, with the dimensions of `axes` at their full size, or at 1.
  tile::Index withAxes(tile::Index shape, const Atoms &axes, bool full) const;
  /// True outside the padding of `axes`; null if they have none.
  mlir::Value getMask(const Atoms &axes);

  mlir::Value getValue(const Size &size);
  mlir::Value getValue(const Index &index) { return resolve(locate(index)); }

  /// Whether the i64 scalar `value` may be one that `index` takes in this tile.
  mlir::Value mayTake(const Index &index, mlir::Value value);

  /// Whether each element's `index` is the i64 `value`, which is the same along
  /// it. Null unless that takes less than a comparison of two i64.
  mlir::Value isAt(const Index &index, mlir::Value value);

  mlir::Value load(const Node &node);
  /// Brings the tile of each load that differs from row to row into the
  /// L2 cache, if its rows are runs of aligned bytes.
  void prefetch(llvm::ArrayRef<Node *> loads);
  void store(const Node &node, mlir::Value value);
  void storePartial(const Node &partial, mlir::Value value);

private:
  /// `base`, plus an element's index along a tile dimension unless that is -1.
  struct Coordinate {
    mlir::Value base;
    int64_t along = -1;
  };
  struct Access {
    mlir::Value view;
    llvm::SmallVector<mlir::Value> coordinates;
    llvm::SmallVector<int64_t> along;
    /// Empty if it reaches a single element.
    tile::Index shape;
  };

  mlir::Value takeDigit(mlir::Value &number, const Size &radix, bool isLast);
  void placeRows(llvm::ArrayRef<const Atom *> axes, Coordinate row);
  Coordinate getFirstRow(mlir::Value block, int64_t rows);
  void write(const Access &access, mlir::Value value, mlir::Value mask = {});
  mlir::Value getDivisor(const Size &size);
  Coordinate locate(const Atom *atom);
  Coordinate locate(const Index &index);
  mlir::Value resolve(Coordinate coordinate);
  mlir::Value enumerate(int64_t dim, mlir::Type integer);
  /// How far an i64 lies past the tile's start, as an i32 from -1 to its size.
  mlir::Value measureFrom(Coordinate start, mlir::Value value);
  mlir::Value narrow(mlir::Value coordinate);
  Access prepare(mlir::Value buffer, llvm::ArrayRef<Size> extents,
                 const Position &position);

  TileBuilder *builder;
  KernelPlan *plan;
  /// Null in a tile of attention.
  const Grid *grid = nullptr;
  tile::Index shape;
  mlir::Value part, columnBlock, storedRows;
  /// The tile dimension of each axis.
  llvm::DenseMap<const Atom *, int64_t> dims;
  llvm::DenseMap<const Atom *, Coordinate> known;
};

} // namespace tilefuse::fusion

#endif
