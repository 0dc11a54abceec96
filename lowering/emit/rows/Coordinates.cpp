#include "lowering/emit/rows/Coordinates.h"

#include "lowering/Fault.h"
#include "lowering/gpu/Buffers.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

Coordinates::Coordinates(TileBuilder &builder, KernelPlan &plan,
                         const Grid &grid, Value workTile)
    : builder(&builder), plan(&plan), grid(&grid), shape(grid.shape) {
  Value zero = builder.i64(0);
  for (const Atom *axis : grid.columns.rows)
    dims[axis] = 0;
  for (const AxisList &nest : grid.columns.nests) {
    int64_t dim = std::ssize(shape) - std::ssize(nest);
    for (const Atom *axis : nest) {
      dims[axis] = dim++;
      if (isAtMost(axis->extent, getStep(axis)))
        place(axis, zero);
    }
  }
  bool hasRows = !grid.tileRows.empty();
  columnBlock =
      takeDigit(workTile, grid.columnBlocks, !hasRows && grid.parts == 1);
  if (grid.columns.blocked)
    place(grid.columns.blocked,
          builder.mul(columnBlock, builder.i64(shape.back())));
  part = takeDigit(workTile, grid.parts, !hasRows);
  placeRows(grid.tileRows, getFirstRow(workTile, grid.rowsPerWorkTile));
}

Coordinates::Coordinates(TileBuilder &builder, KernelPlan &plan,
                         const TileAxes &along, tile::Index shape,
                         ValueRange rows, bool tokensFollow, Value mask)
    : builder(&builder), plan(&plan), shape(std::move(shape)),
      storedRows(mask) {
  for (auto [index, row] : llvm::enumerate(rows)) {
    for (const Atom *axis : along[index]) {
      dims[axis] = 0;
      known[axis] = {builder.convert(row, builder.getI64Type()),
                     tokensFollow && index + 1 == rows.size() ? 0 : -1};
    }
  }
  for (auto [index, axis] : llvm::enumerate(along.back())) {
    dims[axis] = static_cast<int64_t>(index) + 1;
    place(axis, builder.i64(0));
  }
}

/// TMA takes i32 coordinates, as those of attention were.
Value Coordinates::narrow(Value coordinate) {
  if (auto widened = coordinate.getDefiningOp<arith::ExtSIOp>();
      widened && tile::elementOf(widened.getIn().getType()).isInteger(32))
    return widened.getIn();
  if (!isa<TensorType>(coordinate.getType()) &&
      matchPattern(coordinate, m_Zero()))
    return builder->i32(0);
  return coordinate;
}

/// Removes the lowest digit from `number`.
Value Coordinates::takeDigit(Value &number, const Size &radix, bool isLast) {
  if (radix == 1)
    return builder->i64(0);
  if (isLast)
    return number;
  Value divisor = getValue(radix);
  Value digit = arith::RemUIOp::create(*builder, number, divisor);
  number = arith::DivUIOp::create(*builder, number, divisor);
  return digit;
}

Coordinates::Coordinate Coordinates::getFirstRow(Value block, int64_t rows) {
  if (rows == 1)
    return {block};
  return {builder->mul(block, builder->i64(rows)), 0};
}

Value Coordinates::placeSummedRows(Value block) {
  Coordinate row = getFirstRow(block, shape.front());
  placeRows(grid->columns.summed, row);
  Size rows = Size::product(getExtents(grid->columns.summed));
  if (rows.divideExactly(shape.front()))
    return {};
  Value index = resolve(row);
  return builder->less(index, getValue(rows));
}

/// Rows past the last one exceed the first axis, so views leave them out.
void Coordinates::placeRows(ArrayRef<const Atom *> axes, Coordinate row) {
  for (const Atom *axis : llvm::reverse(axes)) {
    if (axis == axes.front()) {
      known[axis] = row;
      break;
    }
    Value extent = getValue(axis->extent);
    // A tile that cannot straddle the end of this axis needs only a scalar
    // division.
    if (row.along == 0 && axis->extent.divideExactly(shape.front())) {
      known[axis] = {arith::RemUIOp::create(*builder, row.base, extent), 0};
      row = {arith::DivUIOp::create(*builder, row.base, extent)};
      continue;
    }
    Value flat = resolve(row);
    known[axis] = {builder->apply<arith::RemUIOp>(flat, extent)};
    row = {builder->apply<arith::DivUIOp>(flat, extent)};
  }
}

bool Coordinates::isUniform(const Atoms &axes) const {
  return llvm::all_of(axes, [&](const Atom *axis) {
    Coordinate coordinate = known.at(axis);
    return coordinate.along < 0 && !isa<TensorType>(coordinate.base.getType());
  });
}

void Coordinates::place(const Atom *axis, Value start) {
  known[axis] = {start, getStep(axis) > 1 ? dims.at(axis) : -1};
}

void Coordinates::define(const Atom *atom, Value index) {
  if (!known.contains(atom))
    known[atom] = {builder->convert(index, builder->getI64Type())};
}

tile::Index Coordinates::withAxes(tile::Index given, const Atoms &axes,
                                  bool full) const {
  given.resize(shape.size(), 1);
  for (const Atom *axis : axes)
    given[dims.at(axis)] = full ? getStep(axis) : 1;
  return given;
}

Value Coordinates::getMask(const Atoms &axes) {
  Value mask;
  for (const Atom *axis : axes) {
    if (axis->extent.divideExactly(getStep(axis)))
      continue;
    Coordinate start = locate(axis);
    Value extent = getValue(axis->extent), isInside;
    // In a loop along the rows, LLVM cannot tell that 32 bits would do.
    if (start.along > 0 && start.along + 1 == std::ssize(shape) &&
        !isAtMost(axis->extent, getStep(axis)))
      isInside = builder->less(enumerate(start.along, builder->getI32Type()),
                               measureFrom(start, extent));
    else
      isInside = builder->less(resolve(start), extent);
    mask = mask ? builder->both(mask, isInside) : isInside;
  }
  return mask;
}

Value Coordinates::getValue(const Size &size) {
  std::optional<int64_t> constant = size.getConstant();
  return constant ? builder->i64(*constant) : plan->getSize(size);
}

/// An empty input of a concatenation is still indexed, though never used.
Value Coordinates::getDivisor(const Size &size) {
  return getValue(Size::max(size, 1));
}

Coordinates::Coordinate Coordinates::locate(const Atom *atom) {
  if (auto found = known.find(atom); found != known.end())
    return found->second;
  Coordinate coordinate = locate(atom->operand);
  if (atom->kind != Atom::Kind::Window) {
    Value operand = resolve(coordinate);
    coordinate = {
        atom->kind == Atom::Kind::Quotient
            ? builder->apply<arith::DivUIOp>(operand, getDivisor(atom->divisor))
            : builder->apply<arith::RemUIOp>(operand,
                                             getDivisor(atom->extent))};
  }
  return known[atom] = coordinate;
}

Coordinates::Coordinate Coordinates::locate(const Index &index) {
  Coordinate sum;
  if (index.offset != 0 || index.terms.empty())
    sum.base = getValue(index.offset);
  for (const auto &[atom, coefficient] : index.terms) {
    Coordinate term = locate(atom);
    if (coefficient == 1 && sum.along < 0)
      sum.along = term.along;
    else
      term.base = resolve(term);
    if (coefficient != 1)
      term.base = builder->mul(term.base, getValue(coefficient));
    sum.base = sum.base ? builder->add(sum.base, term.base) : term.base;
  }
  return sum;
}

Value Coordinates::mayTake(const Index &index, Value value) {
  auto [first, along] = locate(index);
  if (isa<TensorType>(first.getType()))
    return builder->boolean(true);
  Value count = builder->i64(along < 0 ? 1 : shape[along]);
  return arith::CmpIOp::create(*builder, arith::CmpIPredicate::ult,
                               builder->sub(value, first), count);
}

Value Coordinates::enumerate(int64_t dim, Type integer) {
  tile::Index line(shape.size(), 1);
  line[dim] = shape[dim];
  return tile::IotaOp::create(*builder, RankedTensorType::get(line, integer),
                              dim);
}

Value Coordinates::measureFrom(Coordinate start, Value value) {
  // Clamping first keeps the difference from wrapping.
  Value distance =
      builder->sub(builder->max(value, builder->i64(-1)), start.base);
  distance = builder->min(builder->max(distance, builder->i64(-1)),
                          builder->i64(shape[start.along]));
  return builder->convert(distance, builder->getI32Type());
}

Value Coordinates::isAt(const Index &index, Value value) {
  Coordinate start = locate(index);
  auto varies = [&](Value tile) {
    return isa<TensorType>(tile.getType()) &&
           tile::shapeOf(tile.getType())[start.along] > 1;
  };
  if (start.along <= 0 || varies(start.base) || varies(value))
    return {};
  return builder->equal(enumerate(start.along, builder->getI32Type()),
                        measureFrom(start, value));
}

Value Coordinates::resolve(Coordinate coordinate) {
  if (coordinate.along < 0)
    return coordinate.base;
  Value iota = enumerate(coordinate.along, builder->getI64Type());
  if (matchPattern(coordinate.base, m_Zero()))
    return iota;
  return builder->add(coordinate.base, iota);
}

Coordinates::Access Coordinates::prepare(Value buffer, ArrayRef<Size> extents,
                                         const Position &position) {
  // The view's axes follow the tensor's, with the finest step of each last.
  Atoms atoms;
  for (const Index &index : position)
    for (bool isUnit : {false, true})
      for (const Index::Term &term : index.terms)
        if ((term.coefficient == 1) == isUnit)
          atoms.insert(term.atom);

  AxisList axes(atoms.getArrayRef());
  // The box of a TMA copy is the last two axes of its view.
  if (!grid)
    llvm::sort(axes, [&](const Atom *lhs, const Atom *rhs) {
      return std::pair(locate(lhs).along, llvm::find(atoms, lhs)) <
             std::pair(locate(rhs).along, llvm::find(atoms, rhs));
    });

  Access access;
  access.view = plan->getView(buffer, extents, position, axes);
  for (const Atom *atom : axes) {
    Coordinate coordinate = locate(atom);
    access.coordinates.push_back(grid ? coordinate.base
                                      : narrow(coordinate.base));
    access.along.push_back(coordinate.along);
    tile::Index own = tile::shapeOf(coordinate.base.getType());
    if (own.empty() && coordinate.along < 0)
      continue;
    access.shape.resize(shape.size(), 1);
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim)
      if (dim == coordinate.along || (!own.empty() && own[dim] > 1))
        access.shape[dim] = shape[dim];
  }
  return access;
}

Value Coordinates::load(const Node &node) {
  Access access = node.kind == Node::Kind::LoadPartials
                      ? prepare(plan->getBuffer(node.value), {}, node.position)
                      : prepare(plan->getBuffer(node.value),
                                plan->getShape(node.value), node.position);
  Type type = getElementTypeOrSelf(node.value);
  if (!access.shape.empty())
    type = RankedTensorType::get(access.shape, type);
  auto load =
      tile::LoadOp::create(*builder, type, access.view, access.coordinates,
                           access.along, /*mask=*/Value());
  if (node.isOverwritten)
    load->setAttr(tile::overwrittenAttributeName, builder->getUnitAttr());
  return load;
}

void Coordinates::prefetch(ArrayRef<Node *> loads) {
  for (const Node *load : loads) {
    if (shape.size() != 2 || !load->tables.empty() ||
        !grid->columns.variesByRow(*load) ||
        !llvm::all_of(load->axes,
                      [&](const Atom *axis) { return isPlaced(axis); }))
      continue;
    Access access = prepare(plan->getBuffer(load->value),
                            plan->getShape(load->value), load->position);
    auto view = cast<tile::ViewType>(access.view.getType());
    int64_t chunk = chunkBytes / view.getElementBytes();
    if (!access.shape.empty() && view.hasAlignedRows() &&
        access.along.back() == 1 && llvm::count(access.along, 1) == 1 &&
        llvm::none_of(ValueRange(access.coordinates).getTypes(),
                      llvm::IsaPred<TensorType>) &&
        tile::knownDivisor(access.coordinates.back()) % chunk == 0)
      tile::PrefetchOp::create(*builder, access.view, access.coordinates,
                               access.along, access.shape.front(),
                               shape.back());
  }
}

void Coordinates::write(const Access &access, Value value, Value mask) {
  tile::StoreOp::create(*builder, builder->spread(value, access.shape),
                        access.view, access.coordinates, access.along, mask);
}

void Coordinates::store(const Node &node, Value value) {
  if (auto report = node.value.getDefiningOp<fuse::ReportOp>()) {
    if (Value mask = getMask(node.axes))
      value = builder->select(mask, value, builder->i64(0));
    return recordFaults(*builder, value, report.getMessages());
  }
  for (Value buffer : plan->getDestinations(node.value)) {
    Access access = prepare(buffer, plan->getShape(node.value), node.position);
    // The indices of a scatter may repeat, and those of the tile's padding may
    // lie in the view.
    Value mask;
    if (!node.indices.empty() && !isUniform(node.axes))
      access.shape = withAxes({}, node.axes, /*full=*/true);
    if (!node.indices.empty())
      mask = getMask(node.indices.front()->axes);
    if (storedRows) {
      mask = storedRows;
      access.shape.resize(shape.size(), 1);
      access.shape.front() = shape.front();
    }
    write(access, value, mask);
  }
}

void Coordinates::storePartial(const Node &partial, Value value) {
  Value index = part;
  Size count = grid->parts;
  auto addDigit = [&](Value digit, const Size &radix) {
    index = builder->add(builder->mul(digit, getValue(count)), index);
    count = count * radix;
  };
  for (const Atom *axis : partial.reduced) {
    if (axis == grid->columns.blocked)
      addDigit(columnBlock, grid->columnBlocks);
    else if (llvm::is_contained(grid->tileRows, axis))
      addDigit(known.at(axis).base, axis->extent);
  }
  Atom axis = {Atom::Kind::Axis, count};
  known[&axis] = {index};
  Position position = partial.position;
  position.insert(position.begin(), Index::of(&axis));
  write(prepare(plan->getBuffer(partial.value), {}, position), value);
  known.erase(&axis);
}
