"""Rewrites the ops that PyTorch's ONNX exporter translates for inference alone.

Left to itself, it gives a batch norm its running statistics, and drops `detach`, `no_grad`, an
embedding's `padding_idx` and label smoothing. Its binary cross-entropies and `logaddexp` overflow.
The functions here have the signatures of the ATen ops that they replace, and the exporter traces
through them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.onnx.ops import symbolic

from lionet_torch.errors import ExportError

aten = torch.ops.aten


def _own_op(name: str, inputs: list[Tensor], like: Tensor, **attributes: float) -> Tensor:
    return symbolic(f"lionet::{name}", inputs, attributes, dtype=like.dtype, shape=like.shape,
                    version=1)


def stop_gradient(x: Tensor) -> Tensor:
    return _own_op("StopGradient", [x], x)


def batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor | None,
               variance: Tensor | None, training: bool, momentum: float, eps: float,
               cudnn: bool) -> Tensor:
    if not training:
        return aten.batch_norm(x, weight, bias, mean, variance, False, momentum, eps, cudnn)
    if mean is not None and variance is not None:
        weight = x.new_ones(x.shape[1]) if weight is None else weight
        bias = x.new_zeros(x.shape[1]) if bias is None else bias
        return _own_op("BatchNormalization", [x, weight, bias, mean, variance], x, epsilon=eps,
                       momentum=1.0 - momentum, training_mode=1)
    axes = [0, *range(2, x.dim())]
    channels = [-1] + [1] * (x.dim() - 2)
    x = x - x.mean(axes, keepdim=True)
    x = x / ((x * x).mean(axes, keepdim=True) + eps).sqrt()
    x = x if weight is None else x * weight.reshape(channels)
    return x if bias is None else x + bias.reshape(channels)


def instance_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor | None,
                  variance: Tensor | None, training: bool, *rest: Any) -> Tensor:
    if training and mean is not None:
        raise ExportError("an instance norm cannot have track_running_stats=True")
    return aten.instance_norm(x, weight, bias, mean, variance, training, *rest)


def embedding(table: Tensor, ids: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False,
              sparse: bool = False) -> Tensor:
    if scale_grad_by_freq:
        raise ExportError("an embedding cannot have scale_grad_by_freq=True")
    rows = aten.embedding(table, ids)
    if padding_idx < 0:
        return rows
    return torch.where((ids == padding_idx).unsqueeze(-1), stop_gradient(rows), rows)


def attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
    """The exporter takes only four axes, and its passes disagree on the result's strides."""
    raised = [x.reshape([1] * (4 - x.dim()) + list(x.shape)) if x.dim() < 4 else x
              for x in (query, key, value)]
    y = aten.scaled_dot_product_attention(*raised, *rest, **options)
    y = y.clone(memory_format=torch.contiguous_format)
    return y.reshape(y.shape[-query.dim():]) if query.dim() < 4 else y


def cross_entropy(scores: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1,
                  ignore_index: int = -100, label_smoothing: float = 0.0) -> Tensor:
    if label_smoothing == 0 and not target.is_floating_point():
        return aten.cross_entropy_loss(scores, target, weight, reduction, ignore_index)
    terms = -scores.log_softmax(1)
    if weight is not None:
        terms = terms * weight.reshape([-1] + [1] * (scores.dim() - 2))
    if target.is_floating_point():
        own = (terms * target).sum(1)
        counted = weights = torch.ones_like(own)
    else:
        counted = (target != ignore_index).float()
        labels = torch.where(target != ignore_index, target, 0)
        own = terms.gather(1, labels.unsqueeze(1)).squeeze(1)
        weights = counted if weight is None else counted * weight[labels]
    each = counted * ((1 - label_smoothing) * own + label_smoothing * terms.mean(1))
    return [each, each.sum() / weights.sum(), each.sum()][reduction]


def _weighed(each: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    each = each if weight is None else each * weight
    return [each, each.mean(), each.sum()][reduction]


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    """With the greater exponent taken out. That stays finite where both are -infinity."""
    peak = stop_gradient(torch.maximum(a, b).clamp(min=torch.finfo(torch.float32).min))
    return peak + ((a - peak).exp() + (b - peak).exp()).log()


def log_sigmoid(x: Tensor) -> Tensor:
    return -log_add_exp(-x, x.new_zeros(()))


def entropy_of_scores(scores: Tensor, target: Tensor, weight: Tensor | None = None,
                      pos_weight: Tensor | None = None, reduction: int = 1) -> Tensor:
    factor = 1 if pos_weight is None else (pos_weight - 1) * target + 1
    return _weighed((1 - target) * scores - factor * log_sigmoid(scores), weight, reduction)


def entropy_of_chances(chances: Tensor, target: Tensor, weight: Tensor | None = None,
                       reduction: int = 1) -> Tensor:
    def log(x: Tensor) -> Tensor:
        return torch.where(x > 0, torch.where(x > 0, x, 1).log(), -100)

    return _weighed((target - 1) * log(1 - chances) - target * log(chances), weight, reduction)


def hard_tanh(x: Tensor, low: float = -1.0, high: float = 1.0) -> Tensor:
    """Unlike a Clip, it has no gradient at its bounds, where a dead channel of a ReLU6 lies."""
    return torch.where(x <= low, low, torch.where(x >= high, high, x))


def hard_tanh_in_place(x: Tensor, *bounds: float) -> Tensor:
    return x.copy_(hard_tanh(x, *bounds))


def squeeze(x: Tensor) -> Tensor:
    """ONNX's would also drop the axis of a batch of one."""
    return x.reshape([size for size in x.shape if not statically_known_true(size == 1)])


def distances(a: Tensor, b: Tensor, p: float = 2.0, mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def _with_columns(name: str, a: Tensor, b: Tensor, left: bool, **attributes: int) -> Tensor:
    if not left:
        if "upper" in attributes:
            attributes["upper"] = 1 - attributes["upper"]
        return _with_columns(name, a.mT, b.mT, True, **attributes).mT
    b = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1)
    return _own_op(name, [a, b], b, **attributes)


def solve(a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    if b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1]):
        return _with_columns("Solve", a, b.unsqueeze(-1), left).squeeze(-1)
    return _with_columns("Solve", a, b, left)


def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool = True,
                     unitriangular: bool = False) -> Tensor:
    return _with_columns("SolveTriangular", a, b, left, upper=int(upper),
                         unit_diagonal=int(unitriangular))


def inverse(a: Tensor) -> Tensor:
    return _with_columns("Solve", a, torch.eye(a.shape[-1]), True)


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    aten.batch_norm.default: batch_norm,
    aten.binary_cross_entropy.default: entropy_of_chances,
    aten.binary_cross_entropy_with_logits.default: entropy_of_scores,
    aten.cdist.default: distances,
    aten.cross_entropy_loss.default: cross_entropy,
    aten.embedding.default: embedding,
    aten.hardtanh.default: hard_tanh,
    aten.hardtanh_.default: hard_tanh_in_place,
    aten.instance_norm.default: instance_norm,
    aten.inverse.default: inverse,
    aten.linalg_inv.default: inverse,
    aten.linalg_solve.default: solve,
    aten.linalg_solve_triangular.default: solve_triangular,
    aten.log_sigmoid.default: log_sigmoid,
    aten.logaddexp.default: log_add_exp,
    aten.relu6.default: lambda x: hard_tanh(x, 0.0, 6.0),
    aten.relu6_.default: lambda x: hard_tanh_in_place(x, 0.0, 6.0),
    aten.scaled_dot_product_attention.default: attention,
    aten.squeeze.default: squeeze,
    aten.view.default: aten.reshape.default,  # As the functions above may change strides.
}


def _is_float(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and bool(value.is_floating_point())


def _has_no_grad(node: Any) -> bool:
    """Whether the node runs a `with torch.no_grad()` block, whose results its users pick out."""
    return (getattr(node, "target", None) is torch.ops.higher_order.wrap_with_set_grad_enabled
            and not node.args[0])


def rewrite_for_training(program: ExportedProgram) -> None:
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    for module in program.graph_module.modules():
        graph = module.graph
        for node in list(graph.nodes):
            node.target = _REPLACEMENTS.get(node.target, node.target)
            if not _is_float(node) or not node.args:
                continue
            # `torch.tensor` detaches a copy of its constant, which is better left to be folded.
            source = node.args[0]
            if getattr(source, "target", None) is aten.lift_fresh_copy.default:
                source = source.args[0]
            detaches = node.target in (aten.detach.default, aten.detach_.default)
            if (detaches and source.name not in constants) or _has_no_grad(source):
                with graph.inserting_after(node):
                    stopped = graph.call_function(stop_gradient, (node,))
                stopped.meta.update(node.meta)
                for user in set(node.users) - {stopped}:
                    user.replace_input_with(node, stopped)
        module.recompile()
