// The loop over rows of a kernel that stores partial sums.

#include "lowering/emit/rows/RowEmitter.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

/// The tiles of `loads` in a block of the summed rows; zeros beyond the last.
Values RowEmitter::loadAhead(ArrayRef<Node *> loads, Value block) {
  Coordinates ahead = coordinates;
  ahead.placeSummedRows(block);
  return llvm::map_to_vector(loads,
                             [&](Node *load) { return ahead.load(*load); });
}

/// Writes all that one tile of rows needs, and adds it to the running sums.
Values RowEmitter::sumRows(ArrayRef<Node *> partials, ValueRange sums,
                           Value mask) {
  Values next = sums;
  auto accumulate = [&](bool needsReduction) {
    for (auto [partial, sum] : llvm::zip_equal(partials, next)) {
      if ((levels.at(partial) > 0) != needsReduction)
        continue;
      emitInOrder(partial);
      Value term = values.lookup(partial);
      if (mask)
        term = builder.select(mask, term, getZero(*partial));
      sum = builder.add(sum, term);
    }
  };
  // Terms that wait for no reduction need not be kept through one.
  emitInOrder(early);
  accumulate(/*needsReduction=*/false);
  emitPlaced(group.getStores());
  accumulate(/*needsReduction=*/true);
  return next;
}

void RowEmitter::storePartials(ArrayRef<Node *> partials, ValueRange sums) {
  const Columns &columns = coordinates.getGrid().columns;
  for (auto [partial, running] : llvm::zip_equal(partials, sums)) {
    Atoms padded = partial->reduced;
    padded.set_subtract(columns.rows);
    Value sum = running;
    if (Value mask = coordinates.getMask(padded))
      sum = builder.select(mask, sum, getZero(*partial));
    tile::Index shape = coordinates.withAxes(tile::shapeOf(sum.getType()),
                                             partial->reduced, /*full=*/false);
    coordinates.storePartial(*partial,
                             builder.reduce(tile::ReduceKind::Sum, sum, shape));
  }
}

/// The tile covers whole rows here, so the only loop is over this work tile's
/// rows.
void RowEmitter::emitRunningSums(const RowSchedule &schedule) {
  const Grid &grid = coordinates.getGrid();
  Nodes partials = group.getNodes(Node::Kind::StorePartials);
  if (!schedule.reloads)
    emitPlaced(group.getStores());
  Nodes ahead =
      llvm::filter_to_vector(group.getNodes(Node::Kind::Load), [&](Node *load) {
        return schedule.prefetches && !isPlaced(load) && load->tables.empty() &&
               llvm::all_of(load->axes, [&](const Atom *axis) {
                 return coordinates.isPlaced(axis) ||
                        llvm::is_contained(grid.columns.summed, axis);
               });
      });
  Nodes shared =
      llvm::filter_to_vector(group.getNodes(Node::Kind::Load), [&](Node *load) {
        return isPlaced(load) && load->tables.empty();
      });
  Values carried = loadAhead(ahead, coordinates.getPart());
  for (Node *partial : partials)
    carried.push_back(
        builder.spread(getZero(*partial),
                       coordinates.withAxes({}, partial->axes, /*full=*/true)));

  Value end = coordinates.getValue(grid.summedBlocks);
  Value step = coordinates.getValue(grid.parts);
  ValueRange results = repeat(
      coordinates.getPart(), end, step, carried,
      [&](Value block, ValueRange arguments) {
        // Loads return in order, so the cached ones go first.
        emitInOrder(shared);
        Values next = loadAhead(ahead, builder.add(block, step));
        if (int64_t more = schedule.schedule.prefetch.value_or(0)) {
          Value tiles = builder.i64(schedule.prefetches + more);
          Coordinates later = coordinates;
          later.placeSummedRows(builder.add(block, builder.mul(step, tiles)));
          later.prefetch(group.getNodes(Node::Kind::Load));
        }
        for (auto [load, tile] : llvm::zip(ahead, arguments))
          values[load] = tile;
        Value mask = coordinates.placeSummedRows(block);
        next.append(
            sumRows(partials, arguments.take_back(partials.size()), mask));
        return next;
      });
  storePartials(partials, results.take_back(partials.size()));
}
