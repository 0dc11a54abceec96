"""From Python functions of PyTorch tensors to `fuse` graphs.

    program    finds the graph that fits a call's arguments, or has one made
    shelf      keeps traces of the package's own functions on disk
    assume     chooses which sizes and numbers a new trace fixes
    capture    runs the function on fake tensors, which gives a graph of ATen ops
    translate  writes that as `fuse` text, by the rules in elementwise, tensors and regions

A score or mask function is traced as part of the function around it, on tensors with no axes
that `markers.positions` makes. Whatever depends on those goes into a region of the attention op.
"""
