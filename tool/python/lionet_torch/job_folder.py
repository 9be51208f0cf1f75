"""The folder of a module's job: job.conf, and the graphs and weights that it names."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lionet_torch.errors import ExportError
from lionet_torch.loss import Loss, takes_target
from lionet_torch.net import Net, as_tensor

NET_LAYER = "module"
_LOSS_LAYERS = ("kSoftmaxLoss", "kSigmoidLoss", "kEuclideanLoss")
_LOSS_FUNCTIONS = {"cross_entropy": functional.cross_entropy, "mse": functional.mse_loss,
                   "binary_cross_entropy": functional.binary_cross_entropy_with_logits}
_MOST_CLASSES = 2**24  # That a float tells apart.

_HEAD = """\
# A PyTorch module, from lionet.Job.from_torch.
name: {name}
train_epochs: 1
updater {{ type: kAdam learning_rate {{ type: kFixed base_lr: 0.001 }} }}

neuralnet {{
"""


def _quoted(text: str) -> str:
    plain = re.sub(rb"[^\w ./*-]", lambda byte: b"\\%03o" % ord(byte[0]), text.encode())
    return f'"{plain.decode()}"'


def _listed(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_quoted, texts))}]"


def _layer(name: str, kind: str, sources: list[str], *settings: str) -> str:
    head = f"name: {_quoted(name)} type: {kind}" + f" srclayers: {_listed(sources)}" * bool(sources)
    return "\n    ".join(["  layer {", head, *filter(None, settings)]) + "\n  }\n"


def _graph_settings(training_file: str, evaluation_file: str) -> str:
    return f'path: "{training_file}" evaluation_path: "{evaluation_file}" parameter: "*"'


def _freezing(frozen: set[str], parameters: list[str]) -> list[str]:
    """A `param` block for each largest part of the module that is all frozen."""
    def covering(name: str) -> str:
        prefixes = [name[:dot.end()] for dot in re.finditer(r"\.", name)]
        whole = (prefix for prefix in prefixes
                 if frozen.issuperset(one for one in parameters if one.startswith(prefix)))
        return next((f"{prefix}*" for prefix in whole), name)

    patterns = dict.fromkeys(covering(name) for name in parameters if name in frozen)
    return [f"param {{ name: {_quoted(pattern)} frozen: true }}" for pattern in patterns]


def _on_first_tensor(function: Callable[..., Tensor], net: Net) -> Callable[..., Tensor]:
    def loss(output: Any, target: Tensor) -> Tensor:
        scores = net.answer(output)
        if function is functional.cross_entropy and scores.shape[:-1] == target.shape:
            return function(scores.flatten(0, -2), target.flatten())  # A class for each token.
        return function(scores, target)

    return loss


@contextlib.contextmanager
def _own_state() -> Iterator[None]:
    """With gradients, whatever the caller's mode, and leaving the caller's random numbers alone."""
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        yield


class JobFolder:
    """Exports the module as it is now. The arguments are those of `lionet.Job.from_torch`."""

    def __init__(self, module: nn.Module, example: Any, folder: Path,
                 loss: str | Callable[..., Any] = "cross_entropy", target: Any = None) -> None:
        if not isinstance(module, nn.Module):
            raise ExportError(f"from_torch takes a torch.nn.Module, not a {type(module).__name__}")
        if not callable(loss) and loss not in (*_LOSS_FUNCTIONS, *_LOSS_LAYERS):
            raise ExportError(f"there is no loss {loss!r}; give a torch function, or one of "
                              + ", ".join([*_LOSS_FUNCTIONS, *_LOSS_LAYERS]))
        self.path = folder / "job.conf"
        self._name = re.sub(r"[^\w-]", "", type(module).__name__)
        self._phases = ["kTrain"]
        self._loss_layers = ""
        self._target_kind: object = None
        # How many numbers a sample's target has; 0 for a class.
        self.target_size = 0
        with _own_state():
            # A loss layer with only one source would be given the labels as its second.
            self.net = Net(module, example, folder,
                           least_outputs=2 if callable(loss) and not takes_target(loss) else 1)
            self._frozen = self.net.frozen([0], [])
            self.loss: Loss | None = None
            if loss == "cross_entropy" and len(self.net.training_outputs.answer_shape()) == 1:
                loss = "kSoftmaxLoss"
            self.loss_layer = loss if isinstance(loss, str) and loss in _LOSS_LAYERS else None
            if self.loss_layer == "kEuclideanLoss":
                self.target_size = math.prod(self.net.training_outputs.answer_shape())
            if self.loss_layer:
                self._loss_layers = _layer("loss", self.loss_layer,
                                           [NET_LAYER, self.labelled_input])
            elif isinstance(loss, str):
                function = _on_first_tensor(_LOSS_FUNCTIONS[loss], self.net)
                self.loss = Loss(function, module, self.net)
            else:
                self.loss = Loss(loss, module, self.net)
            if self.loss and not self.loss.takes_target:
                self._write_loss(self.loss, None, has_classes=False)
            elif self.loss and target is None and (guess := self.loss.guess_target()) is not None:
                self.set_targets(guess)
        if target is not None:
            self.set_targets(target)
        self._write()

    @property
    def labelled_input(self) -> str:
        return next(iter(self.net.inputs))

    @property
    def has_loss(self) -> bool:
        return bool(self._loss_layers)

    def add_phase(self, phase: str) -> None:
        """Gives kVal or kTest input layers of its own."""
        if phase not in self._phases:
            self._phases.append(phase)
            self._write()

    def set_targets(self, targets: Any) -> None:
        """Exports a loss function for targets like these, unless that is done."""
        if self.loss is None:
            return
        if not self.loss.takes_target:
            raise ExportError("the loss takes only the module's output, so the data has no targets")
        with _own_state():
            target = self.loss.adapt_target(targets)
            has_classes = False
            if not target.is_floating_point():
                least, most = int(targets.min()), int(targets.max())
                self.loss.check_range(target, least, most)
                has_classes = target.dim() == 1 and target.dtype != torch.bool and least >= 0
            kind = (target.shape, target.dtype, has_classes)
            if kind != self._target_kind:
                self._write_loss(self.loss, as_tensor(target), has_classes)
                self._target_kind = kind
        self._write()

    def _write_loss(self, loss: Loss, target: Tensor | None, has_classes: bool) -> None:
        training, evaluation, self._frozen = loss.graphs(target)
        for earlier in self.path.parent.glob("*_loss-*.onnx"):
            earlier.unlink()
        self.target_size = 0 if target is None or has_classes else math.prod(target.shape[1:])
        scores = has_classes and target is not None and loss.reads_class_scores(target)
        self._loss_layers = ""
        sources = [NET_LAYER]
        for number, output in enumerate(self.net.training_outputs.names()[1:], 2):
            sources.append(f"{NET_LAYER}_output{number}")
            self._loss_layers += _layer(sources[-1], "kOnnxOutput", [NET_LAYER],
                                        f"onnx_conf {{ output: {_quoted(output)} }}")
        folder, weights = self.path.parent, self.net.weights
        settings = _graph_settings(training.save(folder, "train_loss", weights),
                                   evaluation.save(folder, "evaluate_loss", weights))
        settings += f" classes: {_MOST_CLASSES}" * (has_classes and not scores)
        parameters = list(training.parameters | evaluation.parameters)
        self._loss_layers += _layer(
            "loss", "kOnnxLoss", sources + [self.labelled_input] * (target is not None),
            f"onnx_conf {{ {settings} }}", *_freezing(self._frozen, parameters))
        if scores:
            self._loss_layers += _layer("accuracy", "kAccuracy", [NET_LAYER, self.labelled_input])

    def _write(self) -> None:
        text = _HEAD.format(name=_quoted(self._name))
        for phase in self._phases:
            for name, rows in self.net.inputs.items():
                settings = f"shape: {list(rows.shape[1:])} batchsize: {self.net.batch}"
                if name == self.labelled_input and self.target_size > 0:
                    settings += f" target_size: {self.target_size}"
                text += _layer(name, "kInput", [], f"include: {phase}" * (len(self._phases) > 1),
                               f"store_conf {{ {settings} }}")
        graphs = _graph_settings(self.net.training_file, self.net.evaluation_file)
        text += _layer(NET_LAYER, "kOnnx", list(self.net.inputs), f"onnx_conf {{ {graphs} }}",
                       *_freezing(self._frozen, self.net.parameters))
        self.path.write_text(text + self._loss_layers + "}\n", encoding="utf-8")
