"""A torch function of a module's output and a target, as ONNX graphs."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lionet_torch.errors import ExportError, explained
from lionet_torch.gradients import backward_steps
from lionet_torch.graph import Graph
from lionet_torch.net import Net, as_tensor, take_rows, working_copy
from lionet_torch.outputs import FEWER_ROWS, ROWS, Outputs
from lionet_torch.tracing import trace


class _Call(nn.Module):
    """The loss as one number, from the tensors that the net's layers give, and then the target."""

    def __init__(self, function: Callable[..., Any], outputs: Outputs,
                 target: Tensor | None) -> None:
        super().__init__()
        self.loss = function
        self._outputs = outputs
        self._target = target

    def batch(self, rows: int) -> list[Tensor]:
        targets = [] if self._target is None else [take_rows(self._target, rows)]
        return [x.clone() for x in self._outputs.examples[rows]] + targets

    def forward(self, *inputs: Tensor) -> Tensor:
        count = len(self._outputs.names())
        value = self.loss(self._outputs.unpack(inputs[:count]), *inputs[count:])
        if not isinstance(value, Tensor):
            raise ExportError(f"the loss must return a tensor, and not a {type(value).__name__}")
        return value.mean() if value.dim() > 0 else value

    def check(self) -> None:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.filterwarnings("error", "Using a target size")  # It would broadcast.
            for rows in (FEWER_ROWS, ROWS):
                self(*self.batch(rows))

    def is_mean_over_samples(self) -> bool:
        inputs = self.batch(ROWS)
        try:
            with torch.no_grad():
                each = [self(*(x[row:row + 1] for x in inputs)) for row in range(ROWS)]
                return bool(torch.isclose(sum(each) / ROWS, self(*inputs), rtol=1e-5, atol=0))
        except Exception:  # Such a loss needs several samples.
            return False

    def leaves(self) -> tuple[list[int], list[Tensor]]:
        """The numbers of the outputs that get a gradient, and the other tensors that do."""
        inputs = self.batch(ROWS)
        outputs = {id(x.requires_grad_()): number
                   for number, x in enumerate(inputs[:len(self._outputs.names())])}
        leaves = []
        for step in backward_steps(self(*inputs)):
            if isinstance(step, torch.autograd.function.BackwardCFunction):
                raise ExportError(f"the loss has a gradient of its own, {step.name()}, which "
                                  "tracing loses. Write it with detach()")
            leaves += [step.variable] if hasattr(step, "variable") else []
        reached = [outputs[id(x)] for x in leaves if id(x) in outputs]
        if not reached:
            raise ExportError("the loss has no gradient by the module's output")
        return reached, [x for x in leaves if id(x) not in outputs]


def takes_target(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function.forward if isinstance(function, nn.Module)
                                      else function)
    except ValueError:  # A function of C++.
        return True
    try:
        signature.bind_partial(None, None)
    except TypeError:
        return False
    return True


class Loss:
    """`function(output, target)` or `function(output)`, for the net that `module` has become."""

    def __init__(self, function: Callable[..., Any], module: nn.Module, net: Net) -> None:
        self._function = working_copy(function) if isinstance(function, nn.Module) else function
        self._module = module
        self._net = net
        self.takes_target = takes_target(function)
        self._frozen = {f"loss.{name}" for name, x in function.named_parameters()
                        if not x.requires_grad} if isinstance(function, nn.Module) else set()

    def _check(self, target: Tensor | None) -> None:
        _Call(self._function, self._net.training_outputs, target).check()

    def _first_suited(self, targets: Sequence[Tensor]) -> Tensor:
        for target in targets[:-1]:
            try:
                self._check(target)
            except Exception:
                continue
            return target
        last = targets[-1]
        with explained(f"the loss fails on targets of {last.dtype}, of shape "
                       f"{tuple(last.shape[1:])} for each sample"):
            self._check(last)
        return last

    def guess_target(self) -> Tensor | None:
        """A class for each sample, or else floats like the output; nothing if neither suits."""
        shape = self._net.training_outputs.answer_shape()
        guesses = [torch.rand(ROWS, *shape)]
        if len(shape) == 1 and shape[0] > 1:
            guesses.insert(0, torch.arange(ROWS) % shape[0])
        try:
            return self._first_suited(guesses)
        except ExportError:
            return None

    def adapt_target(self, targets: Any) -> Tensor:
        """A few of the targets, as the loss takes them. As many as the output get its shape."""
        with explained("the targets must be one tensor, with a row for each sample"):
            target = as_tensor(targets[:ROWS])
            target = take_rows(target, ROWS)
        shape = torch.Size(self._net.training_outputs.answer_shape())
        if target[0].numel() == shape.numel():
            target = target.reshape(ROWS, *shape)
        if not target.is_floating_point() and target.dtype != torch.bool:
            target = target.long()
        whole = torch.equal(target, target.long())
        other = target.long() if target.is_floating_point() and whole else target.float()
        return self._first_suited([target, other, target])

    def check_range(self, target: Tensor, least: float, most: float) -> None:
        """PyTorch refuses a class that is out of range, where a graph would pass over it."""
        for number in (least, most):
            with explained(f"the loss fails on the target {number}"):
                self._check(torch.full_like(target, number))

    def reads_class_scores(self, labels: Tensor) -> bool:
        """Whether each label picks one of the output's scores, and is not merely compared."""
        shape = self._net.training_outputs.answer_shape()
        try:
            self._check(torch.full_like(labels, shape[0] if len(shape) == 1 else 0))
        except (IndexError, RuntimeError):
            return True
        return False

    def graphs(self, target: Tensor | None) -> tuple[Graph, Graph, set[str]]:
        """For training and for evaluation; and the parameters of it and the net that stay."""
        training = _Call(self._function, self._net.training_outputs, target)
        evaluation = _Call(self._function, self._net.evaluation_outputs, target)
        with explained("the loss fails on the module's output in training"):
            outputs, leaves = training.leaves()
        with explained("the loss fails on the module's output in evaluation"):
            evaluation.check()
        # The last batch of an evaluation is filled up with samples that must not count. A graph of
        # one sample allows that. Whole-number targets may hold some that the loss ignores.
        may_ignore = target is not None and target.dim() > 1 and not target.is_floating_point()
        by_sample = not may_ignore and evaluation.is_mean_over_samples()
        graph = self._export(training, self._net.training_outputs, False, leaves)
        return (graph, self._export(evaluation, self._net.evaluation_outputs, by_sample, leaves),
                self._frozen | self._net.frozen(outputs, graph.parameters))

    def _export(self, call: _Call, outputs: Outputs, by_sample: bool,
                leaves: Sequence[Tensor]) -> Graph:
        inputs = [x[:1].clone() if by_sample else x for x in call.batch(ROWS)]
        axes = [[] if by_sample else each for each in [*outputs.free_axes, [0]][:len(inputs)]]
        program = trace(call, inputs, axes, self._net.batch, "the loss")
        # A penalty on the module's weights reads them as constants, which are those very tensors.
        own = {x.data_ptr(): name for name, x in self._module.named_parameters()}
        names = {key: own[x.data_ptr()] for key, x in program.constants.items()
                 if x.data_ptr() in own}
        names |= {name: name for name, _ in call.named_parameters()}
        known = {*own, *(x.data_ptr() for x in call.parameters())}
        if any(leaf.data_ptr() not in known for leaf in leaves):
            raise ExportError("the loss has a tensor that requires a gradient, but is no parameter "
                              "of the module. Make the loss an nn.Module that owns it")
        graph = Graph(program, [str(number) for number in range(len(inputs))], ["/loss"],
                      "the loss")
        if graph.changed or graph.running_statistics():
            raise ExportError("the loss changes its buffers, which a job cannot keep")
        graph.keep_as_parameters(names)
        return graph
