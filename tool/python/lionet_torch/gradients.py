"""What PyTorch's autograd tells of a function."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lionet_torch.errors import ExportError, explained


def backward_steps(value: Tensor) -> Iterator[Any]:
    """The nodes of its backward pass. That of a leaf has the leaf as its `variable`."""
    seen = set()
    waiting = [value.grad_fn]
    while waiting:
        step = waiting.pop()
        if step is not None and step not in seen:
            seen.add(step)
            waiting += [before for before, _ in step.next_functions]
            yield step


def _gradients(module: nn.Module, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
    total = sum((y * torch.rand(y.shape)).sum() for y in outputs)
    module.zero_grad()
    if isinstance(total, Tensor) and total.requires_grad:
        total.backward()
    return {name: x.grad.to_dense() for name, x in module.named_parameters() if x.grad is not None}


def parameters_by_output(module: nn.Module, function: nn.Module, traced: nn.Module,
                         inputs: Sequence[Tensor]) -> list[set[str]]:
    """For each output of `function`, the parameters of `module` that get a gradient from it.

    Refuses a function whose `traced` form has other gradients. Tracing keeps only the forward pass
    of a `torch.autograd.Function`, and no backward hook."""
    gradients = []
    with explained("the module's backward pass fails on the example's first rows"):
        for form in (traced, function):
            torch.default_generator.manual_seed(0)
            outputs = form(*(x.clone() for x in inputs))
            gradients.append(_gradients(module, outputs))
    kept, own = gradients
    largest = max((float(x.abs().max()) for x in own.values()), default=0.0)
    for name in own | kept:
        a, b = (found.get(name, torch.zeros(1)) for found in (own, kept))
        if (a - b).abs().max() > 1e-3 * a.abs().max() + 1e-5 * largest:
            raise ExportError(
                f"the gradient of '{name}' does not follow from the module's forward pass, as "
                "under a torch.autograd.Function or a backward hook. Write it with detach(): "
                "x + (f(x) - x).detach() has the value of f(x) and the gradient of x")
    names = {id(x): name for name, x in module.named_parameters()}
    reached = [{names.get(id(getattr(step, "variable", None))) for step in backward_steps(y)}
               for y in outputs]
    # A reentrant checkpoint does not show its parameters before it runs.
    hidden = set(own).difference(*reached)
    return [{name for name in own if name in each} | hidden for each in reached]
