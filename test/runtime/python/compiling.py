"""Runs the back end before a cheap stand-in for Inductor."""

from collections import Counter

import torch
from tilefuse.frontend.backend.rewrite import rewrite
from tilefuse.frontend.backend.tail import compile_with_tail


class Compiled:
    """`then` is the back end that gets the rewritten graph."""

    def __init__(self, function, then="eager", **options):
        self.findings, self.graphs = [], []

        def backend(module, inputs):
            self.findings += rewrite(module)
            self.graphs.append(module)
            assert [x for x in self.reasons() if x.startswith("internal error")] == []
            compile = torch._dynamo.lookup_backend(then)
            return compile_with_tail(module, lambda: compile(module, inputs))

        self._function = torch.compile(function, backend=backend, **options)

    def __call__(self, *args, **kwargs):
        return self._function(*args, **kwargs)

    def fused(self):
        return Counter(finding.kind for finding in self.findings if finding.kernel)

    def texts(self, kind):
        return [x.graph for x in self.findings if x.kernel and x.kind == kind]

    def reasons(self, kind=None):
        return [x.reason for x in self.findings if x.reason and kind in (None, x.kind)]

    def left_ops(self):
        return {op for finding in self.findings if finding.reason for op in finding.ops}
