"""A function as a program of `torch.export`, for any size of batch where it allows that."""

import builtins
import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from lionet_torch.errors import explained


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporter's warnings are about inference, and about ops that the graph does not have."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _length(value: Any, plain: Any = len) -> Any:
    """Python's `len` can only give a number, and so fixes the size that it is asked for."""
    return value.shape[0] if isinstance(value, Tensor) and value.dim() > 0 else plain(value)


def _lstm(*arguments: Any, plain: Any = torch.lstm) -> tuple[Tensor, ...]:
    """Up to PyTorch 2.11, a traced LSTM's last states have an axis of 1 too many."""
    steps, *states = plain(*arguments)
    return steps, *(state.reshape(-1, *state.shape[-2:]) for state in states)


def has_fixed_batch(program: ExportedProgram) -> bool:
    inputs = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")
              if node.name in program.graph_signature.user_inputs]
    return any(is_concrete_int(x.shape[0]) for x in inputs)


def _resized(x: Tensor, axes: Sequence[int], rows: int) -> Tensor:
    sizes = [size * rows // len(x) if axis in axes else size for axis, size in enumerate(x.shape)]
    return x.new_zeros(sizes)


def trace(function: nn.Module, inputs: Sequence[Tensor], free_axes: Sequence[Sequence[int]],
          batch: int, what: str) -> ExportedProgram:
    """`function.forward` takes `*inputs`. Each input's `free_axes` grow with the batch. A function
    that fixes its size, as a loop over the samples does, is traced for `batch` of them."""
    shapes = (tuple(dict.fromkeys(axes, Dim.AUTO) for axes in free_axes),)
    with (explained(f"torch.export cannot trace {what}"), quietly(),
          mock.patch.object(torch._VF, "lstm", _lstm)):
        if any(free_axes):
            for length in (len, _length):  # The second makes all of Python slower.
                with mock.patch.object(builtins, "len", length):
                    program = torch.export.export(function, tuple(inputs), dynamic_shapes=shapes,
                                                  strict=False)
                if not has_fixed_batch(program):
                    return program
            inputs = [_resized(x, axes, batch) for x, axes in zip(inputs, free_axes, strict=True)]
        return torch.export.export(function, tuple(inputs), strict=False)
