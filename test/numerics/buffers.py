"""Tensors placed between guards, so that stray reads and writes show."""

import torch

NAN_BYTE = 0xFF
CANARY_BYTE = 0xA5
# The bits of this integer are a NaN of every floating type, and one that no arithmetic produces.
POISON = -43


INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_bits(tensor):
    return tensor.view(INTEGERS[tensor.element_size()])


class Guarded:
    """A copy of a host tensor on a device, with equal strides and alignment."""

    guard_bytes = 4096

    def __init__(self, like, guard_byte):
        self.like = like
        size = like.untyped_storage().nbytes() + 2 * self.guard_bytes
        self.before = torch.full([size], guard_byte, dtype=torch.uint8)

    def view(self, buffer):
        like = self.like
        offset = self.guard_bytes // like.element_size() + like.storage_offset()
        if not like.numel():
            return torch.empty_like(like, device=buffer.device)
        return buffer.view(like.dtype).as_strided(like.shape, like.stride(), offset)

    def send(self, device):
        self.buffer = self.before.to(device, copy=True)
        self.tensor = self.view(self.buffer)


class Input(Guarded):
    """An argument with NaN on both sides."""

    def __init__(self, value, device):
        super().__init__(value, NAN_BYTE)
        stored = torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage())
        self.before[self.guard_bytes : self.guard_bytes + len(stored)] = stored
        self.send(device)

    def changed(self):
        return not torch.equal(self.buffer.cpu(), self.before)


class Output(Guarded):
    """A poisoned result, with canaries on both sides and in the gaps between rows."""

    def __init__(self, like, device):
        super().__init__(like, CANARY_BYTE)

        as_bits(self.view(self.before)).fill_(POISON)
        self.send(device)

    def fetch(self):
        """Returns the result, and the element offsets of the canaries that were hit."""
        after = self.buffer.to("cpu", copy=True)
        written = as_bits(self.view(after))
        result = written.clone().view(self.like.dtype)
        written.fill_(POISON)
        if torch.equal(after, self.before):
            return result, []
        size = self.like.element_size()
        hit = ((after != self.before).nonzero().flatten() - self.guard_bytes) // size
        return result, (hit.unique() - self.like.storage_offset()).tolist()
