"""A module as two graphs, one that trains and one that evaluates, over one file of weights."""

import contextlib
import copy
import dataclasses
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lionet_torch.errors import ExportError, explained
from lionet_torch.gradients import parameters_by_output
from lionet_torch.graph import Graph, write_weights
from lionet_torch.outputs import FEWER_ROWS, ROWS, Outputs
from lionet_torch.tracing import has_fixed_batch, trace


def as_tensor(value: Any) -> Tensor:
    """A copy on the CPU, with any floats as float32."""
    tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.tensor(np.asarray(value))
    return (tensor.float() if tensor.is_floating_point() else tensor).clone()


def take_rows(batch: Tensor, count: int) -> Tensor:
    return batch[torch.arange(count) % len(batch)]


def working_copy(module: nn.Module) -> nn.Module:
    """On the CPU, in float32, with a gradient for every parameter."""
    copies: dict[int, Any] = {}
    for part in module.modules():
        # Attributes too, as deepcopy refuses the computed weight that `weight_norm` leaves there.
        for tensor in [*part.parameters(False), *part.buffers(False), *vars(part).values()]:
            if isinstance(tensor, nn.parameter.UninitializedTensorMixin):
                raise ExportError("the module has lazy parameters; call it once first")
            if isinstance(tensor, nn.Parameter):
                copies[id(tensor)] = nn.Parameter(as_tensor(tensor), tensor.is_floating_point())
            elif isinstance(tensor, Tensor):
                copies[id(tensor)] = as_tensor(tensor)
    with explained("the module cannot be copied"):
        return copy.deepcopy(module, copies)


class _Call(nn.Module):
    """The module, from tensors to tensors."""

    outputs: Outputs  # Those of the mode that is being traced.

    def __init__(self, module: nn.Module, keywords: Sequence[str],
                 inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.module = module
        self._keywords = keywords
        self._single = [x.dim() == 1 for x in inputs]
        self.inputs = [x.unsqueeze(1) if x.dim() == 1 else x for x in inputs]

    def batch(self, rows: int) -> list[Tensor]:
        return [take_rows(x, rows) for x in self.inputs]

    def run(self, inputs: Sequence[Tensor]) -> Any:
        inputs = [x.squeeze(1) if single else x
                  for x, single in zip(inputs, self._single, strict=True)]
        if self._keywords:
            return self.module(**dict(zip(self._keywords, inputs, strict=True)))
        return self.module(*inputs)

    def observe(self) -> Outputs:
        """With gradients on, as in tracing: without, PyTorch's transformers take another path."""
        with explained("the module fails on the example's first rows"):
            return Outputs(*(self.run(self.batch(rows)) for rows in (FEWER_ROWS, ROWS)))

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return self.outputs.pack(self.run(inputs), inputs[0].shape[0])


@contextlib.contextmanager
def _restoring(module: nn.Module) -> Iterator[None]:
    """Puts back each part's mode, and the buffers that a forward pass changes."""
    modes = [(part, part.training) for part in module.modules()]
    buffers = [(x, x.clone()) for x in module.buffers()]
    yield
    for part, training in modes:
        part.training = training
    with torch.no_grad():
        for buffer, before in buffers:
            buffer.copy_(before)


def _named_inputs(module: nn.Module, example: Any) -> dict[str, Tensor]:
    if not isinstance(example, Mapping):
        several = isinstance(example, tuple | list)
        values = list(example) if several else [example]
        arguments = inspect.signature(module.forward).parameters.values()
        names = [one.name for one in arguments if one.kind == one.POSITIONAL_OR_KEYWORD]
        names += [f"input{number + 1}" for number in range(len(names), len(values))]
        example = dict(zip(names if len(values) > 1 else ["data"], values, strict=False))
    with explained("the example must be a tensor, or a tuple or dict of tensors"):
        inputs = {name: as_tensor(value) for name, value in example.items()}
    rows = {len(x) if x.dim() > 0 and x.numel() > 0 else 0 for x in inputs.values()}
    if len(rows) != 1 or 0 in rows:
        raise ExportError("each tensor of the example must have the batch as its first axis, but "
                          f"their shapes are {[tuple(x.shape) for x in inputs.values()]}")
    return inputs


@dataclasses.dataclass
class _Entry:
    """An entry of the module's state_dict: a parameter of the job, or a value that stays."""

    shape: tuple[int, ...]
    parameter: str | None
    value: NDArray[Any] | None
    counts_steps: bool  # A batch norm's `num_batches_tracked`.


class Net:
    """Writes both graphs and weights.bin into `folder`."""

    def __init__(self, module: nn.Module, example: Any, folder: Path, least_outputs: int) -> None:
        inputs = _named_inputs(module, example)
        self.batch = len(next(iter(inputs.values())))
        working = working_copy(module)
        for name, part in working.named_modules():
            if hasattr(part, "running_mean") and getattr(part, "momentum", 0) is None:
                raise ExportError(f"the batch norm '{name}' needs a momentum other than None")
        call = _Call(working, list(inputs) if isinstance(example, Mapping) else [],
                     list(inputs.values()))
        self.inputs = dict(zip(inputs if len(inputs) > 1 else ["data"], call.inputs, strict=True))

        # Tied tensors have several names, of which the first is the job's.
        tensors = dict(itertools.chain(working.named_parameters(remove_duplicate=False),
                                       working.named_buffers(remove_duplicate=False)))
        first_names: dict[int, str] = {}
        names = {name: first_names.setdefault(id(x), name) for name, x in tensors.items()}
        training, evaluation = self._export(call, least_outputs)

        changed = {name.removeprefix("module.") for name in training.changed}
        if others := sorted(name for name in changed if not name.endswith("num_batches_tracked")):
            raise ExportError(f"the module changes {', '.join(others)} in its forward pass, and a "
                              "job can keep only the running statistics of batch norms")
        moving = {names.get(name.removeprefix("module.")) for name in training.running_statistics()}
        kept = {f"module.{alias}": name for alias, name in names.items()
                if name in moving or tensors[name].requires_grad}
        for graph in (training, evaluation):
            graph.keep_as_parameters(kept)
        self.parameters = [name for name in tensors
                           if name in training.parameters or name in evaluation.parameters]
        self._trainable = {name: x.requires_grad for name, x in module.named_parameters()}
        self.weights = write_weights(folder / "weights.bin",
                                     {name: tensors[name] for name in self.parameters})
        self.training_file = training.save(folder, "train", self.weights)
        self.evaluation_file = evaluation.save(folder, "evaluate", self.weights)

        self._entries = {}
        for key, tensor in working.state_dict(keep_vars=True).items():
            if isinstance(tensor, Tensor):
                name = first_names.get(id(tensor))
                self._entries[key] = _Entry(
                    tuple(tensor.shape), name,
                    None if name in self.weights else tensor.detach().numpy(),
                    any(first_names.get(id(tensors[one])) == name for one in changed))

    def _export(self, call: _Call, least_outputs: int) -> tuple[Graph, Graph]:
        # A module that is training keeps any parts that its user has set to evaluate.
        if not call.module.training:
            call.module.train()
        with _restoring(call.module):
            self.training_outputs = call.observe()
        with _restoring(call.module):
            call.module.eval()
            self.evaluation_outputs = call.observe()
        modes = {"training": self.training_outputs, "evaluation": self.evaluation_outputs}
        count = max(least_outputs, *(len(outputs.names()) for outputs in modes.values()))
        graphs = []
        for mode, outputs in modes.items():
            outputs.pad_to(count)
            call.outputs = outputs
            with _restoring(call.module):
                if mode == "evaluation":
                    call.module.eval()
                program = trace(call, call.batch(ROWS), [[0]] * len(self.inputs), self.batch,
                                f"the module in {mode}")
                inputs = call.batch(self.batch if has_fixed_batch(program) else ROWS)
                if mode == "training":
                    self._reached = parameters_by_output(call.module, call, program.module(),
                                                         inputs)
                else:
                    first, second = (call(*(x.clone() for x in inputs))[0].detach()
                                     for _ in range(2))
                    # Some inputs and the module's answer to them, unless that is random.
                    self.probe = (inputs, first) if torch.equal(first, second) else None
            graphs.append(Graph(program, list(self.inputs), outputs.names(), "the module"))
        return graphs[0], graphs[1]

    def frozen(self, outputs: Iterable[int], further: Iterable[str]) -> set[str]:
        """Under a loss of those outputs and further parameters. PyTorch's optimisers pass over a
        parameter without a gradient, so it must not decay here either."""
        reached = set(further).union(*(self._reached[output] for output in outputs))
        return {name for name, trains in self._trainable.items()
                if not trains or name not in reached}

    def answer(self, output: Any) -> Tensor:
        """The net's answer among what the module returns, in training or in evaluation."""
        is_training = self.training_outputs.is_like(output)
        return (self.training_outputs if is_training else self.evaluation_outputs).answer(output)

    def state_dict(self, parameters: Mapping[str, NDArray[Any]],
                   steps: int) -> dict[str, NDArray[Any]]:
        """All of the module's entries, from the job's parameters after so many steps."""
        state = {}
        for key, entry in self._entries.items():
            value = parameters.get(entry.parameter or "", entry.value)
            if value is None or value.shape not in (entry.shape, entry.shape or (1,)):
                raise ExportError(f"the checkpoint is of another module, as it has no '{key}' of "
                                  f"the shape {entry.shape}. Give this job its own `workspace`")
            value = value + steps if entry.counts_steps else value
            state[key] = np.array(value).reshape(entry.shape)
        return state
