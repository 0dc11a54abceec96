#include "lowering/rows/Coordinates.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilefuse;
using namespace tilefuse::fusion;

static Size countBlocks(const Columns &columns, ArrayRef<int64_t> shape) {
  return columns.blocked ? columns.blocked->extent.ceilDiv(shape.back()) : 1;
}

Size fusion::countItems(const Columns &columns, ArrayRef<int64_t> shape) {
  return Size::product(getExtents(columns.rows)).ceilDiv(shape.front()) *
         countBlocks(columns, shape);
}

Coordinates::Coordinates(TileBuilder &builder, LaunchPlan &plan,
                         const Columns &columns, ArrayRef<int64_t> shape,
                         Value item)
    : builder(&builder), plan(&plan), shape(shape) {
  Value zero = builder.i64(0);
  for (const AxisList &family : columns.families) {
    int64_t dim = std::ssize(shape) - std::ssize(family);
    for (const Atom *axis : family) {
      dims[axis] = dim++;
      if (isAtMost(axis->extent, getStep(axis)))
        place(axis, zero);
    }
  }
  if (Size blocks = countBlocks(columns, shape); blocks != 1) {
    Value block = item;
    if (!columns.rows.empty()) {
      Value count = getValue(blocks);
      block = arith::RemUIOp::create(builder, item, count);
      item = arith::DivUIOp::create(builder, item, count);
    }
    place(columns.blocked, builder.mul(block, builder.i64(shape.back())));
  }
  if (!columns.rows.empty())
    placeRows(columns.rows, item);
}

/// Rows past the last one exceed the first axis, so views leave them out.
void Coordinates::placeRows(ArrayRef<const Atom *> axes, Value block) {
  Coordinate row = {block};
  if (shape.front() > 1)
    row = {builder->mul(block, builder->i64(shape.front())), 0};
  for (const Atom *axis : llvm::reverse(axes)) {
    dims[axis] = 0;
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

void Coordinates::place(const Atom *axis, Value start) {
  known[axis] = {start, getStep(axis) > 1 ? dims.at(axis) : -1};
}

void Coordinates::define(const Atom *lookup, Value index) {
  if (!known.contains(lookup))
    known[lookup] = {builder->convert(index, builder->getI64Type())};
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
    Value index = resolve(locate(axis));
    Value isInside = builder->less(index, getValue(axis->extent));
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

Value Coordinates::resolve(Coordinate coordinate) {
  if (coordinate.along < 0)
    return coordinate.base;
  tile::Index line(shape.size(), 1);
  line[coordinate.along] = shape[coordinate.along];
  Value iota = tile::IotaOp::create(
      *builder, RankedTensorType::get(line, builder->getI64Type()),
      coordinate.along);
  if (matchPattern(coordinate.base, m_Zero()))
    return iota;
  return builder->add(coordinate.base, iota);
}

Coordinates::Access Coordinates::prepare(const Node &node, Value buffer) {
  // The view's axes follow the tensor's, with the finest step of each last.
  Atoms atoms;
  for (const Index &index : node.position)
    for (bool isUnit : {false, true})
      for (const Index::Term &term : index.terms)
        if ((term.coefficient == 1) == isUnit)
          atoms.insert(term.atom);

  Access access;
  access.view =
      plan->getView(node.value, buffer, node.position, atoms.getArrayRef());
  for (const Atom *atom : atoms) {
    Coordinate coordinate = locate(atom);
    access.coordinates.push_back(coordinate.base);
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
  Access access = prepare(node, plan->getBuffer(node.value));
  Type type = getElementTypeOrSelf(node.value);
  if (!access.shape.empty())
    type = RankedTensorType::get(access.shape, type);
  return tile::LoadOp::create(*builder, type, access.view, access.coordinates,
                              access.along, /*mask=*/Value());
}

void Coordinates::store(const Node &node, Value value) {
  for (Value buffer : plan->getDestinations(node.value)) {
    Access access = prepare(node, buffer);
    tile::StoreOp::create(*builder, builder->spread(value, access.shape),
                          access.view, access.coordinates, access.along,
                          /*mask=*/Value());
  }
}
