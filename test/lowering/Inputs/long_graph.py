"""Prints a graph with many layers of one kind: long_graph.py KIND LAYERS."""

import sys

TYPE = "tensor<16x16xf64>"


def rotations(layer: int) -> str:
    cut = 1 + layer % 7
    low, high = f"tensor<16x{cut}xf64>", f"tensor<16x{16 - cut}xf64>"
    return f"""
  %low{layer} = fuse.slice %x{layer}[:, :{cut}] : {TYPE} -> {low}
  %high{layer} = fuse.slice %x{layer}[:, {cut}:] : {TYPE} -> {high}
  %step{layer} = fuse.concat %high{layer}, %low{layer} along 1 : {high}, {low} -> {TYPE}"""


def norms(layer: int) -> str:
    return f"\n  %step{layer} = fuse.rms_norm %x{layer} over [{layer % 2}] epsilon(1.0) : {TYPE}"


step = {"rotations": rotations, "norms": norms}[sys.argv[1]]
layers = int(sys.argv[2])
print(f"func.func @long(%x0: {TYPE}) -> {TYPE} {{")
for layer in range(layers):
    print(step(layer))
    print(f"  %x{layer + 1} = arith.addf %x{layer}, %step{layer} : {TYPE}")
print(f"  return %x{layers} : {TYPE}\n}}")
