"""A trained model, in this process."""

import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import _lionet
import numpy as np
from numpy.typing import ArrayLike, NDArray

from lionet import data

Floats: TypeAlias = NDArray[np.float32]
Answers: TypeAlias = NDArray[np.floating[Any]]  # float32, or float64 for targets that need it.
PathLike: TypeAlias = str | os.PathLike[str]


def to_numpy(array: _lionet.Array) -> Floats:
    return np.frombuffer(array, np.float32).reshape(array.shape)


class Predictor:
    """Comes from `Job.predictor`, and keeps the parameters as they were then."""

    def __init__(self, model: _lionet.Predictor, job: object) -> None:
        self._model = model
        self._job = job  # It owns files that the model may read.
        self._lock = threading.Lock()
        self.input_shapes: dict[str, tuple[int, ...]] = {
            name: tuple(shape)
            for name, shape in zip(model.input_names(), model.input_shapes(), strict=True)}
        self.input_shape: tuple[int, ...] = tuple(model.input_shapes()[0])  # The first input's.
        self.output_shape: tuple[int, ...] = tuple(model.output_shape())
        self.output_names: list[str] = model.output_names()

    def predict(self, records: ArrayLike | Mapping[str, ArrayLike]) -> Answers:
        """One output for each entry of the first axis, or each row of a DataFrame. A net of several
        inputs takes an array for each, by name. The job's mean and std are applied here."""
        arrays = records if isinstance(records, Mapping) else {"": records}
        with tempfile.TemporaryDirectory(prefix="lionet-") as folder:
            return self.predict_file({
                name: data.save(array, Path(folder, f"records{number}"))
                for number, (name, array) in enumerate(arrays.items())})[0]

    def predict_file(self, path: PathLike | Mapping[str, PathLike]) -> tuple[Answers, list[str]]:
        """The outputs for whatever `lionet predict` reads, and the file or line of each. Several
        inputs may have a file each, by name. A sample that the job skips has a row of NaN."""
        paths = path if isinstance(path, Mapping) else {"": path}
        with self._lock:
            outputs, shape, sources = self._model.run_files(
                {name: os.fspath(file) for name, file in paths.items()})
        kind = np.float64 if self._model.needs_double() else np.float32
        return np.frombuffer(outputs, kind).reshape(shape), sources
