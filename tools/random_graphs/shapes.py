"""Steps that move elements."""

import math

from .elementwise import fresh, partner
from .graph import Dim, Graph, Shape, Value, count, listed, merge

MOST_AXES = 5


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def room(graph: Graph, x: Value) -> int:
    """How many times larger a value may become."""
    return graph.most_elements // max(count(x.dims), 1)


def transpose(graph: Graph, x: Value) -> Value:
    return graph.transpose(x, graph.random.sample(range(len(x.dims)), len(x.dims)))


def reshape(graph: Graph, x: Value) -> Value:
    """Merges some neighbouring axes, and then splits them in another way."""
    random, shape = graph.random, x.dims
    first = random.randrange(len(shape))
    last = min(first + random.randint(1, 3), len(shape))
    dims = [merge(shape[first:last])]
    total, is_dynamic = dims[0]
    factors = [n for n in range(1, 130) if total % n == 0]
    if len(shape) - (last - first) + 2 <= MOST_AXES and count(shape) and graph.chance(0.7):
        factor = random.choice(factors[1:] or factors)
        dims = random.sample([Dim(factor), Dim(total // factor, is_dynamic)], 2)
    return graph.reshape(x, (*shape[:first], *dims, *shape[last:]))


def cut(graph: Graph, x: Value, axis: int, text: str, dim: Dim) -> Value:
    ranges = listed([text if other == axis else ":" for other in range(len(x.dims))])
    return graph.convert(x, x.but(shape=replaced(x.dims, axis, dim)), f"fuse.slice {x}[{ranges}]")


def take(graph: Graph, x: Value) -> Value:
    random = graph.random
    axis = random.randrange(len(x.dims))
    size, is_dynamic = x.dims[axis]
    if size < 2:
        return x
    start = random.choice([0, size // 2, random.randrange(size // 2 + 1)])
    stop = random.choice([size, random.randint(start + 1, size)])
    step = random.choice([1, 1, 1, 2, 3])
    length = len(range(start, stop, step))
    if graph.chance(0.5):
        return cut(graph, x, axis, f"{start}:{stop}:{step}", Dim(length))
    return cut(graph, x, axis, f"{start}:{stop - size or ''}:{step}", Dim(length, is_dynamic))


def joined(graph: Graph, parts: list[Value], axis: int) -> Value:
    dims = [part.dims[axis] for part in parts]
    dim = Dim(sum(dim.size for dim in dims), merge(dims).is_dynamic)
    like = parts[0].but(
        shape=replaced(parts[0].dims, axis, dim),
        tail=max(part.tail for part in parts),
        grain=max(part.grain for part in parts),
        is_patterned=any(part.is_patterned for part in parts),
    )
    types = listed([part.type for part in parts])
    return graph.emit(like, f"fuse.concat {listed(parts)} along {axis} : {types} -> {like.type}")


def concat(graph: Graph, x: Value) -> Value:
    random = graph.random
    axis = random.randrange(len(x.dims))
    parts = [x]
    for _ in range(min(random.randint(1, 2), room(graph, x) - 1)):
        dim = graph.dim([n for n in (0, 1, 3, 8, 16) if n <= x.dims[axis].size])
        other = x.but(shape=replaced(x.dims, axis, dim))
        parts.append(partner(graph, x) if graph.chance(0.5) else fresh(graph, other))
    return joined(graph, random.sample(parts, len(parts)), axis)


def roll(graph: Graph, x: Value) -> Value:
    axis = graph.random.randrange(len(x.dims))
    size, is_dynamic = x.dims[axis]
    if size < 2:
        return x
    point = graph.random.choice([size // 2, graph.random.randrange(1, size)])
    low = cut(graph, x, axis, f":{point}", Dim(point))
    high = cut(graph, x, axis, f"{point}:", Dim(size - point, is_dynamic))
    return joined(graph, [high, low], axis)


def broadcast(graph: Graph, x: Value) -> Value:
    rank = len(x.dims)
    if rank == MOST_AXES:
        return x
    axis = graph.random.randint(0, rank)
    dim = graph.dim([n for n in (1, 2, 3, 8, 17, 64) if n <= max(room(graph, x), 1)])
    along = [other for other in range(rank + 1) if other != axis]
    return graph.broadcast(x, (*x.dims[:axis], dim, *x.dims[axis:]), along)


def indices(graph: Graph, shape: Shape, size: int, are_distinct: bool = False) -> Value:
    """Positions in an axis of this size, and a few outside it."""
    random, total = graph.random, count(shape)
    element = random.choice(["i32", "i32", "i64"])
    if not total:
        return graph.argument(element, shape)
    choices = range(-1, max(size, total * are_distinct) + 1)
    draw = random.sample if are_distinct else random.choices
    return graph.table(element, shape, draw(choices, k=total))


def index_shape(graph: Graph, x: Value, axis: int) -> Shape:
    most = max(room(graph, x) * x.dims[axis].size, 1)
    shape = (graph.dim([n for n in (1, 2, 5, 16, 33, 100) if n <= most]),)
    if len(x.dims) < MOST_AXES and 2 * count(shape) <= most and graph.chance(0.25):
        return (Dim(2), *shape)
    return shape


def gather(graph: Graph, x: Value) -> Value:
    axis = graph.random.randrange(len(x.dims))
    ids = indices(graph, index_shape(graph, x, axis), x.dims[axis].size)
    like = x.but(shape=replaced(x.dims, axis, *ids.dims), is_patterned=True)
    types = f"{x.type}, {ids.type} -> {like.type}"
    return graph.emit(like, f"fuse.gather {x}[{ids}] along {axis} : {types}")


def scatter(graph: Graph, x: Value) -> Value:
    """Takes the value as the updates, or as the target."""
    axis = graph.random.randrange(len(x.dims))
    if graph.chance(0.5) and x.dims[0].size <= 200:
        updates = x
        target = fresh(graph, x.but(shape=(*x.dims[1 : axis + 1], x.dims[0], *x.dims[axis + 1 :])))
        shape: Shape = x.dims[:1]
    else:
        target, shape = x, index_shape(graph, x, axis)
        updates = fresh(graph, x.but(shape=(*shape, *replaced(x.dims, axis))))
    ids = indices(graph, shape, target.dims[axis].size, are_distinct=True)
    like = x.but(shape=target.shape, tail=max(x.tail, 1), is_patterned=True)
    text = f"fuse.scatter {updates} into {target}[{ids.typed}] along [{axis}]"
    return graph.emit(like, f"{text} : {updates.type} into {target.type}")


def scatter_add(graph: Graph, x: Value) -> Value:
    axis = graph.random.randrange(len(x.dims))
    if x.dims[axis].size > 300:
        return x
    x = graph.cast(x, "f64" if x.element == "f64" else "f32")
    dim = index_shape(graph, x, axis)[-1]
    ids = indices(graph, (x.dims[axis],), dim.size)
    size = x.size * math.sqrt(1 + x.dims[axis].size / dim.size)
    like = x.rounded(shape=replaced(x.dims, axis, dim), size=size, is_patterned=True)
    text = f"fuse.scatter_add {x}[{ids}] along {axis}{graph.sizes(like.dims)}"
    return graph.emit(like, f"{text} : {x.type}, {ids.type} -> {like.type}")
