"""A module's outputs as the tensors that pass between layers, and back."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from lionet_torch.errors import ExportError

# Modules run on batches of both sizes, which tells the axes that grow with the batch from others.
FEWER_ROWS, ROWS = 2, 3


class Outputs:
    """What a module returns: a tensor, or any nest of tuples and dicts.

    Between layers each tensor has a row for each sample. So one whose batch is another axis, as in
    an LSTM's state, travels with that axis first, and one without a batch is repeated.
    """

    def __init__(self, fewer: Any, more: Any) -> None:
        self._leaves, self._nest = pytree.tree_flatten(more)
        self._places = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, Tensor)]
        if not self._places:
            raise ExportError("the module must return a tensor, or tuples or dicts of tensors")
        for place in self._places:
            self._leaves[place] = self._leaves[place].detach()
        self._batch_axes = [
            next((axis for axis, size in enumerate(a.shape) if size != b.shape[axis]), None)
            for a, b in zip(self._tensors(fewer), self._tensors(more), strict=True)]
        # The net's answer is the first tensor that has a batch: `logits`, and not `loss`.
        self._order = sorted(range(len(self._places)), key=lambda i: self._batch_axes[i] is None)
        self._padding = 0
        self.examples = {rows: [x.detach() for x in self.pack(output, rows)]
                         for rows, output in [(FEWER_ROWS, fewer), (ROWS, more)]}
        self.free_axes = [[axis for axis, size in enumerate(a.shape) if size != b.shape[axis]]
                          for a, b in zip(*self.examples.values(), strict=True)]

    def pad_to(self, count: int) -> None:
        """Adds columns of zeros, so that training and evaluation can have the same layers."""
        while len(self.free_axes) < count:
            self.free_axes.append([0])
            for rows, tensors in self.examples.items():
                tensors.append(tensors[0].new_zeros(rows, 1))
            self._padding += 1

    def _tensors(self, output: Any) -> list[Tensor]:
        leaves = pytree.tree_leaves(output)
        return [leaves[place] for place in self._places]

    def _sample_shape(self, index: int) -> list[int]:
        """Empty for one number a sample. An axis of k times the batch gives a sample its k."""
        axis = self._batch_axes[index]
        shape = list(self._leaves[self._places[index]].shape)
        if axis is not None:
            each = shape.pop(axis) // ROWS
            shape = [each, *shape] if each > 1 else shape
        return shape

    def pack(self, output: Any, rows: int) -> list[Tensor]:
        packed = []
        for index, x in enumerate(self._tensors(output)):
            axis = self._batch_axes[index]
            if axis is None:
                x = x.expand(rows, *x.shape)
            else:
                x = x.movedim(axis, 0) if axis > 0 else x
                x = x.unflatten(0, (rows, -1)) if len(self._sample_shape(index)) == x.dim() else x
            x = x if x.is_floating_point() else x.float()
            packed.append(x if x.dim() > 1 else x.unsqueeze(1))
        padding = [packed[0].new_zeros(rows, 1) for _ in range(self._padding)]
        return [packed[index] for index in self._order] + padding

    def unpack(self, packed: Sequence[Tensor]) -> Any:
        leaves = list(self._leaves)
        for index, x in zip(self._order, packed, strict=False):
            like, axis = leaves[self._places[index]], self._batch_axes[index]
            x = x if self._sample_shape(index) else x.squeeze(1)
            if axis is None:
                x = x[0]
            else:
                x = x.flatten(0, 1) if x.dim() > like.dim() else x
                x = x.movedim(0, axis) if axis > 0 else x
            leaves[self._places[index]] = x if like.is_floating_point() else x.to(like.dtype)
        return pytree.tree_unflatten(leaves, self._nest)

    def answer(self, output: Any) -> Tensor:
        return self._tensors(output)[self._order[0]]

    def is_like(self, output: Any) -> bool:
        return bool(pytree.tree_structure(output) == self._nest)

    def answer_shape(self) -> list[int]:
        return self._sample_shape(self._order[0])

    def names(self) -> list[str]:
        return [f"/output/{number}" for number in range(len(self.free_axes))]
