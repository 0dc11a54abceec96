"""Writes the source of small graphs. Each defines one function, `@f`."""

import itertools
import re

import torch

TYPE_NAMES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.float8_e4m3fnuz: "f8E4M3FNUZ",
    torch.float8_e5m2fnuz: "f8E5M2FNUZ",
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}


def label(value):
    """A short name for a test's parameter."""
    if isinstance(value, torch.dtype):
        return TYPE_NAMES[value]
    if isinstance(value, tuple):
        return "x".join(label(part) or str(part) for part in value)
    return getattr(value, "__name__", None)


def tensor(dtype, *shape):
    """A tensor type. None is an extent given at run time."""
    extents = "".join(f"{'?' if extent is None else extent}x" for extent in shape)
    return f"tensor<{extents}{TYPE_NAMES[dtype]}>"


def graph(arguments, body, results, updates=(), **aliases):
    """`arguments` and `results` read like `%x: !rows, %y: f32`.

    `updates` names, for the first results, the argument that each updates in place, or None.
    """
    names, types = zip(*(result.split(":") for result in results.split(",")), strict=True)
    declared = [
        f'{kind} {{fuse.updates = "{name}"}}' if name else kind
        for kind, name in itertools.zip_longest(types, updates)
    ]
    lines = [f"!{name} = {TYPE_NAMES.get(value, value)}" for name, value in aliases.items()]
    lines += [f"func.func @f({arguments}) -> ({','.join(declared)}) {{", body]
    lines += [f"return {','.join(names)} : {','.join(types)}", "}"]
    return "\n".join(lines)


def norm_graph(op, shape, dtype, *, weight=None, bias=None, result=None, axes=1, epsilon=1e-5):
    """One norm or softmax. `weight`, `bias` and `result` are element types."""
    arguments = "%x: !x"
    clauses = f"over {list(range(len(shape) - axes, len(shape)))}"
    for name, element in [("weight", weight), ("bias", bias)]:
        if element:
            declaration = f"%{name}: {tensor(element, *shape[-axes:])}"
            arguments += f", {declaration}"
            clauses += f" {name}({declaration})"
    if op != "softmax":
        clauses += f" epsilon({epsilon:.6e})"
    return graph(
        arguments,
        f"%y = fuse.{op} %x {clauses} : !x -> !y",
        "%y: !y",
        x=tensor(dtype, *shape),
        y=tensor(result or dtype, *shape),
    )


def add_norm_graph(op, width, dtype):
    """A residual add and a norm, with both as results."""
    return graph(
        "%x: !x, %residual: !x, %weight: !w",
        f"""%sum = arith.addf %x, %residual : !x
        %y = fuse.{op} %sum weight(%weight : !w) epsilon(1.0e-5) : !x""",
        "%y: !x, %sum: !x",
        x=tensor(dtype, None, width),
        w=tensor(dtype, width),
    )


def regions(variant):
    """What follows the types of an attention op."""
    positions = "%batch, %head, %query, %key, %query_length, %key_length"
    source = ""
    if variant.score_source:
        source += f"""
        score(%score, {positions}) {{ {variant.score_source}
          fuse.yield %new : !score
        }}"""
    if variant.mask_source:
        source += f"""
        mask({positions}) {{ {variant.mask_source}
          fuse.yield %visible : i1
        }}"""
    return source


def attention_graph(variant, dtype, qk_dim, v_dim, *, lse, scale, queries=None):
    """`lse` adds that result, and `scale` that argument, after the captured ones."""
    score_type = torch.promote_types(dtype, torch.float32)
    arguments = ["%q: !q", "%k: !k", "%v: !v", *variant.declarations]
    arguments += ["%scale: !score"] * scale
    names, types = ("%out, %lse", "!out, !lse") if lse else ("%out", "!out")
    clause = variant.clauses + " scale(%scale : !score)" * scale
    body = f"{names} = fuse.attention %q, %k, %v {clause} : !q, !k, !v -> {types}"
    body += regions(variant)
    return graph(
        ", ".join(arguments),
        body,
        "%out: !out, %lse: !lse" if lse else "%out: !out",
        element=dtype,
        score=score_type,
        q=tensor(dtype, None, None, queries, qk_dim),
        k=tensor(dtype, None, None, None, qk_dim),
        v=tensor(dtype, None, None, None, v_dim),
        out=tensor(dtype, None, None, queries, v_dim),
        lse=tensor(score_type, None, None, queries),
    )


def with_schedule(source, fields):
    if "#tile.schedule<" in source:
        return source.replace("#tile.schedule<", f"#tile.schedule<{fields}, ")
    schedule = f"attributes {{tile.schedule = #tile.schedule<{fields}>}}"
    return re.sub(r"(func\.func @f\([^{]*)\{(?=\s)", rf"\1{schedule} {{", source, count=1)
