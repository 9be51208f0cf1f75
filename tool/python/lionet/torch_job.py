"""The job of a PyTorch module. Only `Job.from_torch` imports this file, and with it PyTorch."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import torch
from lionet_torch import ExportError, JobFolder
from lionet_torch.job_folder import NET_LAYER
from numpy.typing import NDArray

from lionet import data
from lionet.errors import BadInput
from lionet.job import PHASES, Job, Metrics, Phase, TrainOptions, TrainResult
from lionet.predictor import PathLike

_MOST_TABLE_CLASSES = 2**16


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
        # By input: the columns that it takes, which are those of the first DataFrame that it gets.
        self._columns: dict[str, list[Any]] = {}
        if data.is_table(example):
            self._columns["data"] = list(example.columns)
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
        """Finds any op that Lionet lacks, or that the exporter has changed, before training."""
        net = self._files.net
        model = self.predictor(NET_LAYER, device="cpu", batch=len(net.probe[1]) if net.probe else 1)
        if not net.probe:
            return
        ours = model.predict(dict(zip(net.inputs, net.probe[0], strict=True)))
        theirs = net.probe[1].numpy()
        room = 1e-2 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) + 1e-6
        if not np.allclose(ours, theirs, rtol=0, atol=room):
            raise BadInput(
                "the exported graph does not give the module's output for the example, but differs "
                f"by {np.abs(ours - theirs).max():.3g}. The module may have state that tracing "
                "does not see, such as a counter in Python, or an op that the exporter gets wrong")

    def set_data(self, records: Any, labels: Any = None, *, phase: Phase = "train",
                 layer: str | None = None) -> Self:
        """`records` is like the example: a tuple or dict, if the module has several inputs."""
        stores = {}
        for name, values in self._by_input(records, layer).items():
            own = labels if name == self._files.labelled_input else None
            stores[name] = (self._table_store(name, values, own) if data.is_table(values)
                            else data.settings(values, own, self._are_numbers(own)))
        self._files.add_phase(PHASES[phase])
        for name, store in stores.items():
            self._set_store(store, phase, name)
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

    def _by_input(self, records: Any, layer: str | None) -> Mapping[str, Any]:
        names = list(self._files.net.inputs)
        if layer is not None:
            if layer not in names:
                raise BadInput(f"the module has no input {layer!r}, only {names}")
            return {layer: records}
        if isinstance(records, Mapping):
            if len(names) == len(records) == 1:
                return {names[0]: next(iter(records.values()))}
            if set(records) == set(names):
                return records
        elif len(names) == 1:
            return {names[0]: records}
        elif isinstance(records, tuple | list) and len(records) == len(names):
            return dict(zip(names, records, strict=True))
        raise BadInput(f"give a tuple or dict with the records of each input: {names}")

    def _are_numbers(self, labels: Any) -> bool | None:
        """Whether the loss takes them as numbers, or as classes; None if it takes either."""
        if labels is None:
            return None
        if not self._files.loss:
            return {"kSoftmaxLoss": False, "kEuclideanLoss": True}.get(self._files.loss_layer or "")
        with _exporting():
            self._files.set_targets(data.as_array(labels))
        return self._files.target_size > 0

    def _numbered_classes(self, greatest: int) -> list[str]:
        if greatest >= _MOST_TABLE_CLASSES:
            raise BadInput(f"the label {greatest} is no class; give numbers to predict as floats")
        scores = self._files.net.training_outputs.answer_shape()[-1:]
        return [str(number) for number in range(max(2, greatest + 1, *scores))]

    def _table_store(self, name: str, table: Any, labels: Any) -> dict[str, object]:
        """The module goes back to PyTorch, where nothing would standardise or encode a column, or
        number the classes anew."""
        table, label_columns = data.with_labels(table, labels)
        features = self._columns.get(name) or [one for one in table if one not in label_columns]
        for column in features:
            if column not in table or column in label_columns:
                raise BadInput(f"the module takes the column {column!r}, which is not among the "
                               "table's features")
            if table[column].dtype.kind not in "biuf":
                raise BadInput(f"a module takes numbers, but the column {column!r} is of "
                               f"{table[column].dtype}; encode it as the module expects")
        self._columns[name] = features
        store: dict[str, object] = {"standardize": False}
        numbers = None
        if len(label_columns) > 1:
            numbers = self._are_numbers(table[label_columns])
        elif label_columns and (given := table[label_columns[0]]).dtype.kind not in "biuf":
            if given.dtype.name == "category":
                store["class_name"] = [str(word) for word in given.cat.categories]
            self._are_numbers(given.factorize()[0])
            numbers = False
        elif label_columns and (numbers := self._are_numbers(given)) is not True:
            numbers = numbers is None and given.dtype.kind == "f"
            if not numbers:
                store["class_name"] = self._numbered_classes(int(given.max()))
        table = table[features + label_columns]
        return data.settings(table, label_columns or None, numbers) | store
