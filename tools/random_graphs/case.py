"""From a seed to a graph and the driver's flags for it."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from . import elementwise, reductions, shapes
from .attention import Attention
from .graph import FLOATS, Dim, Graph, Shape, Value, count, listed

Step = Callable[[Graph, Value], Value]

# Each with its weight.
ANY_RANK: dict[Step, int] = {
    elementwise.smooth: 8,
    elementwise.binary: 14,
    elementwise.kink: 3,
    elementwise.select: 3,
    elementwise.add_steps: 3,
    elementwise.cast: 4,
    elementwise.detach: 1,
    elementwise.dropout: 3,
    shapes.broadcast: 3,
}
WITH_AXES: dict[Step, int] = ANY_RANK | {
    shapes.transpose: 6,
    shapes.reshape: 8,
    shapes.take: 5,
    shapes.concat: 4,
    shapes.roll: 2,
    shapes.gather: 3,
    shapes.scatter: 2,
    shapes.scatter_add: 2,
    reductions.reduce: 5,
    reductions.use_statistic: 6,
    reductions.reduce_integers: 1,
    reductions.norm: 9,
    reductions.softmax: 4,
    reductions.rotary: 2,
    reductions.quantize: 1,
}
ROW_SCHEDULES = {
    "rows": [1, 2, 3, 4, 8, 16],
    "columns": [8, 32, 48, 100, 256, 1024],
    "vector": [1, 2, 4, 8],
    "row_threads": [1, 4, 16, 32, 64, 128],
    "warps": [1, 2, 4, 8],
    "cluster": [1, 2, 4],
    "resident": [1, 2],
    "overlap": [0, 1],
    "persistent": [0, 1],
    "depth": [16, 32, 128],
    "parts": [0, 1, 3, 16],
}
ATTENTION_SCHEDULES = {
    "rows": [32, 64, 128],
    "columns": [16, 32, 48, 64, 96, 128],
    "depth": [64, 128],
    "warps": [4, 8],
    "stages": [0, 1, 2, 3],
    "split_k": [1, 2, 5],
    "copy": [0, 1],
    "register_operands": [0, 1, 2],
    "l2_share": [0, 1, 64],
    "dependent_launch": [0],
    "decoding": [1],
    **{
        switch: [0, 1]
        for switch in ("overlap", "ping_pong", "persistent", "tma_store", "synchronous")
    },
    **{switch: [0, 1] for switch in ("work_queue", "small_tiles", "five_matmuls", "bf16x6")},
}
SHORT = [1, 2, 3, 4, 5, 6, 8, 12, 17, 32, 45]
WIDTHS = [1, 2, 3, 7, 8, 16, 24, 32, 33, 64, 64, 96, 100, 128, 128, 256, 257, 384, 768, 1000]
LONG = [1024, 1536, 2050, 4096, 5120, 8191, 12288, 16384, 20000, 36864]
MOST_STEPS = 14


@dataclass(frozen=True)
class Recipe:
    """A seed, and what to leave out of its case. Each step draws from a stream of its own."""

    seed: int
    dropped_steps: frozenset[int] = frozenset()
    has_neighbours: bool = True
    has_regions: bool = True
    has_schedule: bool = True
    has_strides: bool = True
    has_more_results: bool = True
    runs_backward: bool = True

    def simpler(self) -> Iterator["Recipe"]:
        if self.runs_backward:
            yield dataclasses.replace(self, runs_backward=False)
        for step in reversed(range(MOST_STEPS)):
            yield dataclasses.replace(self, dropped_steps=self.dropped_steps | {step})
        yield dataclasses.replace(self, has_neighbours=False)
        yield dataclasses.replace(self, has_regions=False)
        yield dataclasses.replace(self, has_schedule=False)
        yield dataclasses.replace(self, has_strides=False)
        yield dataclasses.replace(self, has_more_results=False)


@dataclass(frozen=True)
class Case:
    source: str
    flags: tuple[str, ...]


def first_shape(graph: Graph) -> Shape:
    random = graph.random
    if graph.chance(0.12):
        length = random.choice(LONG)
        other = graph.dim([n for n in SHORT if n * length <= 40000], 0.6)
        pair = (other, Dim(length, graph.chance(0.15)))
        return pair if graph.chance(0.7) else (Dim(length, True), Dim(other.size))
    while True:
        leading = [graph.dim(SHORT, 0.5) for _ in range(random.choice([0, 1, 1, 1, 2, 2, 3]))]
        shape = [*leading, graph.dim(WIDTHS, 0.15)]
        if graph.chance(0.02):
            shape[random.randrange(len(shape))] = Dim(0, graph.chance(0.7))
        if count(shape) <= graph.most_elements:
            return tuple(shape)


def grow(graph: Graph, recipe: Recipe, steps: int) -> None:
    for number in range(steps):
        if number in recipe.dropped_steps:
            continue
        random = graph.random = Random(f"{recipe.seed} step {number}")
        x = graph.pool[-1]
        if graph.chance(0.15):
            graph.results.append(x)
            x = random.choice(graph.pool)
        choices = WITH_AXES if x.dims else ANY_RANK
        step = random.choices(list(choices), list(choices.values()))[0]
        graph.pool.append(step(graph, elementwise.tamed(graph, x)))


def choose_strides(random: Random, value: Value, repeated: int | None) -> str:
    sizes = [max(dim.size, 1) for dim in value.dims]
    order = list(reversed(range(len(sizes))))
    kind = random.choice("offset padded padded odd spaced permuted permuted reversed".split())
    if kind == "permuted":
        random.shuffle(order)
    strides, stride = [0] * len(sizes), 2 if kind == "spaced" else 1
    for axis in order:
        strides[axis] = stride
        stride = stride * sizes[axis] + {"padded": 16, "odd": 3}.get(kind, 0)
    if kind == "reversed" and strides:
        strides[random.choice(order)] *= -1
    if repeated is not None:
        strides[repeated] = 0
    return f"{','.join(map(str, strides))}+{random.choice([1, 2, 4]) if kind == 'offset' else 0}"


def choose_some(random: Random, names: list[str]) -> list[str]:
    if random.random() < 0.6:
        return names
    return random.sample(names, random.randint(1, len(names)))


def choose_gradients(graph: Graph, results: dict[str, Value]) -> dict[str, list[Value]]:
    """The flags --wrt and --of. What a case must return for its conditioning gets a gradient."""
    floats = {value.name: value for value in graph.arguments if value.element in FLOATS}
    wanted = choose_some(graph.random, list(floats))
    receiving = [
        value.but(name=name)
        for name, value in results.items()
        if value.element in FLOATS and (name == "r0" or value in graph.results or graph.chance(0.6))
    ]
    return {"--wrt": [floats[name] for name in wanted], "--of": receiving}


def choose_updates(graph: Graph, results: dict[str, Value]) -> dict[str, str]:
    """For some results, the argument that each overwrites."""
    updates: dict[str, str] = {}
    for name, result in results.items():
        fitting = [
            value.name
            for value in graph.arguments
            if (value.shape, value.element) == (result.shape, result.element)
            and value.name not in (*graph.repeated, *updates.values())
        ]
        if fitting and graph.chance(0.5):
            updates[name] = graph.random.choice(fitting)
    return updates


def write_source(graph: Graph, results: dict[str, Value], schedule: str) -> str:
    updates = {} if graph.has_gradients else choose_updates(graph, results)
    declared = []
    for name, value in results.items():
        tie = f', fuse.updates = "{updates[name]}"' if name in updates else ""
        declared.append(f'{value.type} {{fuse.name = "{name}"{tie}}}')
    values = list(results.values())
    lines = [
        f"func.func @f({listed([f'{value}: {value.type}' for value in graph.arguments])})",
        f"    -> ({listed(declared)}){schedule} {{",
        *(f"  {line}" for line in graph.lines),
        f"  return {listed(values)} : {listed([value.type for value in values])}",
        "}\n",
    ]
    return "\n".join(lines)


def list_flags(graph: Graph, results: dict[str, Value], recipe: Recipe) -> Iterator[str]:
    random = graph.random
    yield f"--seed={recipe.seed}"
    for value in graph.arguments:
        if value.name in graph.given:
            yield f"--input={value.name}={','.join(map(str, graph.given[value.name]))}"
        elif any(dim.is_dynamic for dim in value.dims):
            yield f"--shape={value.name}={'x'.join(str(dim.size) for dim in value.dims)}"

    tensors = {value.name: value for value in graph.arguments} | results
    if graph.has_gradients and recipe.runs_backward:
        yield from ["--grad", "--deterministic"][: random.choice([1, 1, 2])]
        for flag, values in choose_gradients(graph, results).items():
            yield f"{flag}={','.join(value.name for value in values)}"
            tensors |= {f"grad_{value.name}": value for value in values}

    share = Random(f"{recipe.seed} strides").choice([0, 0, 0, 0.15, 0.7]) * recipe.has_strides
    for name, value in tensors.items():
        own = Random(f"{recipe.seed} strides {name}")
        repeated = graph.repeated.get(name) if share else None
        if value.shape is not None and (own.random() < share or repeated is not None):
            yield f"--strides={name}={choose_strides(own, value, repeated)}"


def generate(recipe: Recipe) -> Case:
    random = Random(recipe.seed)
    graph = Graph(random, has_gradients=random.random() < 0.65, most_elements=8000)
    element = random.choice(["f16", "bf16", "f32", "f32", "f32", "f64"])
    if graph.chance(0.3):
        schedules, steps = ATTENTION_SCHEDULES, random.choice([0, 0, 0, 1, 2, 4])
        element, own = random.choice(["f16", "bf16", element]), Random(f"{recipe.seed} neighbours")
        is_surrounded = recipe.has_neighbours and own.random() < 0.5
        attention = Attention(graph, element, own if is_surrounded else None)
        graph.pool.append(attention.emit(recipe.has_regions))
    else:
        schedules, steps = ROW_SCHEDULES, random.randint(1, random.choice([5, 8, MOST_STEPS]))
        graph.pool.append(graph.argument(element, first_shape(graph)))
    fields = random.sample(list(schedules), random.choice([0, 0, 0, 0, 1, 1, 2, 3]))
    settings = [f"{field} = {random.choice(schedules[field])}" for field in fields]
    if schedules is ATTENTION_SCHEDULES and recipe.seed % 2:
        settings += ["prologue = 1", "epilogue = 1"]
    if schedules is ATTENTION_SCHEDULES and graph.has_gradients and recipe.seed % 3 == 0:
        settings += ["five_matmuls = 1"]
    # The second fp8 matmul rounds P to four bits, which the driver's check does not allow.
    if any(value.element == "f8E4M3FN" for value in graph.arguments) and recipe.seed % 3:
        settings += ["fp8_matmuls = 1"]
    schedule = listed(settings)
    schedule = f"\n    attributes {{tile.schedule = #tile.schedule<{schedule}>}}"
    grow(graph, recipe, steps)

    random = graph.random = Random(f"{recipe.seed} results")
    more = random.choices(graph.pool, k=random.choice([0, 0, 1, 2]))
    returned = [graph.pool[-1], *graph.results, *(more if recipe.has_more_results else [])]
    results = {f"r{index}": value for index, value in enumerate(returned)}
    source = write_source(graph, results, schedule if settings and recipe.has_schedule else "")
    return Case(source, tuple(list_flags(graph, results, recipe)))
