"""Steps that keep a value's shape. Those on scalars serve in score regions too."""

from .graph import FLOATS, INTEGERS, Dim, Grain, Graph, Value, count

# Each takes any number, and gives a result with this tail.
TOTAL = {"tanh": 0, "sin": 0, "cos": 0, "atan": 0, "erf": 0, "erfc": 0, "asinh": 1}
GROWING = ["exp", "exp2", "expm1", "sinh", "cosh"]
OF_POSITIVES = ["sqrt", "rsqrt", "cbrt", "log", "log2", "log10", "log1p", "acosh"]
OF_FRACTIONS = ["asin", "acos", "atanh", "tan"]
ROUNDINGS = ["floor", "ceil", "trunc", "round", "roundeven"]
INTEGER_OPS = """addi subi muli divsi divui floordivsi ceildivsi ceildivui remsi remui maxsi minsi
    maxui minui andi ori xori shli shrsi shrui""".split()
INTEGER_ORDERS = "eq ne slt sle sgt sge ult ule ugt uge".split()
FLOAT_ORDERS = "oeq one olt ole ogt oge ueq une ult ule ugt uge".split()


def call(graph: Graph, name: str, x: Value, tail: int) -> Value:
    return graph.apply(x.rounded(size=1, tail=tail, is_patterned=True), f"math.{name}", x)


def scaled(graph: Graph, x: Value, factor: float) -> Value:
    return graph.compute("mulf", x, factor).but(size=x.size * abs(factor))


def multiply(graph: Graph, x: Value, y: Value) -> Value:
    like = x.rounded(y, size=x.size * y.size, tail=x.tail + y.tail)
    return graph.apply(like.but(is_patterned=x.is_patterned or y.is_patterned), "arith.mulf", x, y)


def join(graph: Graph, op: str, x: Value, y: Value) -> Value:
    """For ops whose result is about as large as both operands together."""
    like = x.rounded(y, size=(x.size**2 + y.size**2) ** 0.5, tail=max(x.tail, y.tail))
    return graph.apply(like.but(is_patterned=x.is_patterned or y.is_patterned), op, x, y)


def tamed(graph: Graph, x: Value, tail: int = 2) -> Value:
    """Brings a value back to a size of about 1, with no outliers."""
    if not 0.4 < x.size < 1.8:
        x = scaled(graph, x, 1 / max(x.size, 1e-3))
    return x if x.tail <= tail else call(graph, "asinh", x, 1)


def scrambled(graph: Graph, x: Value) -> Value:
    """Multiplies by fresh noise, so that nothing cancels in a sum, or ties by rounding."""
    if not x.is_patterned:
        return x
    return multiply(graph, x, graph.argument(x.element, x.shape)).but(is_patterned=False)


def positive(graph: Graph, x: Value) -> Value:
    return graph.compute("addf", multiply(graph, x, x), 2.0).but(size=3, is_patterned=True)


def smooth(graph: Graph, x: Value) -> Value:
    name = graph.random.choice([*TOTAL, *GROWING, *OF_POSITIVES, *OF_FRACTIONS, "neg", "silu"])
    if name in TOTAL:
        return call(graph, name, tamed(graph, x, 1), TOTAL[name])
    if name in GROWING:
        return call(graph, name, scaled(graph, tamed(graph, x, 1), 0.5), 2)
    if name in OF_POSITIVES:
        return call(graph, name, positive(graph, x), x.tail)
    if name in OF_FRACTIONS:
        return call(graph, name, scaled(graph, call(graph, "atan", x, 0), 0.5), 0)
    negated = graph.apply(x, "arith.negf", x).but(is_patterned=True)
    if name == "neg":
        return negated
    below = graph.compute("addf", call(graph, "exp", tamed(graph, negated, 1), 2), 1.0)
    return graph.apply(x.rounded(is_patterned=True), "arith.divf", x, below)


def kink(graph: Graph, x: Value) -> Value:
    if not graph.may_branch_on(x):
        return smooth(graph, x)
    like = x.but(is_patterned=True)
    op = graph.random.choice(["absf", "clampf", "maximumf", "minimumf", "maxnumf", "minnumf"])
    if op == "absf":
        return graph.apply(like, "math.absf", x)
    if op == "clampf":
        low, high = graph.constant(-0.75, x), graph.constant(1.0, x)
        return graph.emit(like.but(tail=0), f"math.clampf {x} to [{low}, {high}] : {x.type}")
    is_tensor = x.shape is not None and graph.chance(0.5)
    other = graph.argument(x.element, x.shape) if is_tensor else graph.constant(0.0, x)
    return graph.apply(like, f"arith.{op}", x, other)


def fresh(graph: Graph, like: Value) -> Value:
    """A value of the same type that shares nothing with `like`."""
    random, shape = graph.random, like.dims
    element = random.choice(FLOATS) if graph.chance(0.15) else like.element
    kind = random.choice(["whole", "whole", "part", "part", "scalar", "repeated"])
    if kind == "scalar":
        scalar = graph.scalar(random.choice(["f32", "f64"]), random.choice([-0.75, 0.625, 1.25]))
        return graph.broadcast(graph.cast(scalar, like.element), shape)
    if kind == "part":
        along = [axis for axis in range(len(shape)) if graph.chance(0.5)]
        units = [axis for axis in along if graph.chance(0.15)]
        part = tuple(Dim(1) if a in units else shape[a] for a in along)
        source = graph.cast(graph.argument(element, part), like.element)
        return graph.broadcast(source, shape, along)
    value = graph.argument(element, shape)
    if kind == "repeated" and shape:
        graph.repeated[value.name] = random.randrange(len(shape))
        value = value.but(is_patterned=True)
    return graph.cast(value, like.element)


def partner(graph: Graph, x: Value) -> Value:
    """Mostly an earlier value of this shape, as in a residual connection."""
    earlier = [value for value in graph.pool if value.shape == x.shape]
    if earlier and graph.chance(0.6):
        return graph.cast(graph.random.choice(earlier), x.element).but(is_patterned=True)
    return fresh(graph, x)


def binary(graph: Graph, x: Value) -> Value:
    op = graph.random.choice(["add"] * 4 + ["mul"] * 3 + ["sub", "div", "fma", "other"])
    if op == "sub":
        return join(graph, "arith.subf", *graph.random.sample([x, fresh(graph, x)], 2))
    y = partner(graph, x)
    if op == "add":
        return join(graph, "arith.addf", x, y)
    if op == "mul":
        return multiply(graph, x, y)
    like = x.rounded(y, is_patterned=True)
    if op == "div":
        return graph.apply(like.but(size=x.size / 2), "arith.divf", x, positive(graph, y))
    if op == "fma":
        z = fresh(graph, x)
        return graph.apply(like.rounded(z, tail=x.tail + y.tail), "math.fma", x, y, z)
    if graph.chance(0.5):
        return graph.apply(like.but(tail=0), "math.atan2", x, positive(graph, y))
    exponent = scaled(graph, call(graph, "atan", y, 0), 0.3)
    return graph.apply(like.but(size=1), "math.powf", positive(graph, x), exponent)


def integers(graph: Graph, like: Value) -> Value:
    """Integers of the same shape, on which the kernel and the interpreter agree exactly."""
    random, shape = graph.random, like.dims
    element = random.choice(INTEGERS)

    def leaf() -> Value:
        kind = random.choice(["argument", "iota", "iota", "scalar", "float"])
        if kind == "iota" and shape:
            return graph.iota(shape, random.randrange(len(shape)), element)
        if kind == "scalar":
            scalar = graph.scalar("i32", random.randrange(-9, 10))
            return graph.broadcast(graph.cast(scalar, element), shape)
        if kind == "float":
            return graph.cast(graph.argument(like.element, shape), element)
        return graph.cast(graph.argument(random.choice(["i1", *INTEGERS]), shape), element)

    value = leaf()
    for _ in range(random.randrange(3)):
        other = leaf() if graph.chance(0.6) else random.choice([-3, 2, 5, 7])
        value = graph.compute(random.choice(INTEGER_OPS), value, other)
    if graph.chance(0.1):
        name = random.choice(["absi", "ctlz", "cttz", "ctpop"])
        value = graph.apply(value, f"math.{name}", value)
    if graph.chance(0.2):
        graph.results.append(value)
    return value


def select(graph: Graph, x: Value) -> Value:
    random = graph.random
    kind = random.choice(["flags", "flag", "floats", "integers"])
    if kind == "flag":
        condition = graph.scalar("i1", random.randrange(2))
    elif kind == "floats":
        exact = x if x.grain == Grain.EXACT else fresh(graph, x)
        condition = graph.compare(random.choice(FLOAT_ORDERS), exact, fresh(graph, x))
    elif kind == "integers":
        condition = graph.compare(random.choice(INTEGER_ORDERS), integers(graph, x), 3)
    else:
        condition = graph.argument("i1", x.shape)
    if kind != "flag" and graph.chance(0.1):
        graph.results.append(condition)
    return graph.select(condition, x, partner(graph, x))


def add_steps(graph: Graph, x: Value) -> Value:
    """Adds a function with jumps. It only takes values that have no rounding error."""
    exact = x if x.grain == Grain.EXACT else graph.argument(x.element, x.shape)
    kind = graph.random.choice(["integers", "integers", "round", "remainder", "sign", "bytes"])
    if kind == "integers":
        steps = graph.cast(graph.compute("remsi", integers(graph, x), 3), x.element)
    elif kind == "round":
        steps = graph.apply(exact, f"math.{graph.random.choice(ROUNDINGS)}", exact)
    elif kind == "remainder":
        steps = graph.compute("remf", exact, 0.75)
    elif kind == "sign":
        steps = graph.apply(exact, "math.copysign", graph.argument(x.element, x.shape), exact)
    else:
        small = graph.random.choice(["f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ"])
        narrow = exact.but(element=small)
        narrow = graph.emit(narrow, f"arith.truncf {exact.typed} to {narrow.type}")
        steps = graph.emit(exact, f"arith.extf {narrow.typed} to {exact.type}")
    return join(graph, "arith.addf", x, steps.but(is_patterned=True))


def cast(graph: Graph, x: Value) -> Value:
    return graph.cast(x, graph.random.choice([*FLOATS, "f32"]))


def detach(graph: Graph, x: Value) -> Value:
    fixed = graph.apply(x.but(is_patterned=True), "fuse.detach", x)
    return multiply(graph, x, fixed)


def seeding(graph: Graph) -> str:
    """The clauses that choose a dropout's mask."""
    clauses = []
    for name in ["seed", "offset"][: graph.random.randint(1, 2)]:
        shape = () if graph.chance(0.3) else None
        number = graph.argument("i64", shape, [graph.random.randrange(-(2**62), 2**62)])
        clauses.append(f"{name}({number.typed})")
    return " ".join(clauses)


def probability(graph: Graph) -> str:
    number = graph.random.choice([0.0, 0.125, 0.25, 0.5])
    if graph.chance(0.7):
        return str(number)
    # Attention's probability has no gradient, so none is made of a float argument.
    like = Value("", "f32")
    eighths = graph.cast(graph.scalar("i32", int(number * 8)), like.element)
    return graph.compute("mulf", eighths, 0.125).typed


def dropout(graph: Graph, x: Value) -> Value:
    clauses = f"probability({probability(graph)}) {seeding(graph)}"
    like = x.rounded(size=1.2 * x.size, is_patterned=x.is_patterned or count(x.dims) < 64)
    return graph.emit(like, f"fuse.dropout {x} {clauses} : {x.type}")
