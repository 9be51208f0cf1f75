"""The job of a PyTorch module. Only `Job.from_torch` imports this file, and with it PyTorch."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import torch
from lionet_torch import ExportError, JobFolder
from lionet_torch.job_folder import NET_LAYER
from lionet_torch.net import ROWS
from numpy.typing import NDArray

from lionet import data
from lionet.errors import BadInput
from lionet.job import PHASES, Job, Metrics, Phase, TrainOptions, TrainResult
from lionet.predictor import PathLike


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    try:
        yield
    except ExportError as error:
        raise BadInput(str(error)) from error.__cause__


class TorchJob(Job):
    def __init__(self, module: Any, example: Any, loss: str | Callable[..., Any], target: Any,
                 folder: PathLike | None, workspace: PathLike | None) -> None:
        super().__init__("")
        home = self._folder if folder is None else Path(folder).resolve()
        home.mkdir(parents=True, exist_ok=True)
        if any(home.iterdir()):
            raise BadInput(f"the folder {folder} is not empty; name another, or remove it")
        if data.is_table(example):
            example = data.as_array(example).astype(np.float32)
        try:
            with _exporting():
                self._files = JobFolder(module, example, home, loss,
                                        None if target is None else data.as_array(target))
            self.path = self._files.path
            self.workspace = self._folder / "untrained"  # The real one may hold a checkpoint.
            self._compare_with_module()
        except BaseException:
            for file in home.iterdir():
                file.unlink()
            raise
        self.workspace = workspace
        self._steps = 0

    def _compare_with_module(self) -> None:
        """Finds any op that Lionet lacks, or that the exporter has changed, before training does."""
        net = self._files.net
        model = self.predictor(NET_LAYER, device="cpu", batch=ROWS)
        ours = model.predict({name: rows.numpy() for name, rows in net.inputs.items()})
        theirs = net.evaluation_outputs.examples[ROWS][0].numpy()
        room = 1e-2 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) + 1e-6
        if not net.is_random and not np.allclose(ours, theirs, rtol=0, atol=room):
            raise BadInput("the exported graph does not give the module's output for the example, "
                           f"but differs by {np.abs(ours - theirs).max():.3g}. The module may depend "
                           "on state that tracing does not see, such as a counter in Python")

    def set_data(self, records: Any, labels: Any = None, *, phase: Phase = "train",
                 layer: str | None = None) -> Self:
        """`records` is like the example: a tuple or dict, if the module has several inputs."""
        names = list(self._files.net.inputs)
        if layer is not None:
            records = {layer: records}
        elif len(names) == 1 and not isinstance(records, Mapping):
            records = {names[0]: records}
        elif not isinstance(records, Mapping):
            records = dict(zip(names, records, strict=False)) if len(records) == len(names) else {}
        if len(names) == len(records) == 1:
            records = {names[0]: next(iter(records.values()))}
        elif layer not in names and set(records) != set(names):
            raise BadInput(f"give a tuple or dict with the records of each input: {names}")

        targets = labels
        first = records.get(self._files.labelled_input)
        if data.is_table(first) and labels is not None:
            table, columns = data.with_labels(first, labels)
            targets = table[columns].squeeze(axis=1)
            if targets.ndim == 1 and targets.dtype.kind not in "biuf":
                targets = targets.factorize()[0]
        numbers = None
        if labels is not None and self._files.loss:
            with _exporting():
                self._files.set_targets(data.as_array(targets))
            numbers = self._files.target_size > 0
        elif labels is not None and self._files.loss_layer == "kEuclideanLoss":
            numbers = True
        self._files.add_phase(PHASES[phase])
        for name, values in records.items():
            own = labels if name == self._files.labelled_input else None
            # The module goes back to PyTorch, where nothing would standardise its input.
            self._read(values, own, phase, name, numbers,
                       {"standardize": False} if data.is_table(values) else {})
        return self

    def train(self, *, on_metrics: Callable[[Metrics], object] | None = None,
              **options: Unpack[TrainOptions]) -> TrainResult:
        if not self._files.has_loss:
            raise BadInput("the loss takes neither classes nor floats like the module's output; "
                           "show its targets to `set_data`, or to `from_torch` as `target`")
        result = super().train(on_metrics=on_metrics, **options)
        self._steps = result.step
        return result

    def state_dict(self, checkpoint: PathLike | None = None) -> dict[str, NDArray[Any]]:
        with _exporting():
            return self._files.net.state_dict(self.parameters(checkpoint), self._steps)

    def load_into(self, module: Any, checkpoint: PathLike | None = None) -> None:
        """Copies `state_dict()` into the module, or into another like it."""
        state = self.state_dict(checkpoint)
        module.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})
