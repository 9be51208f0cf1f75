"""A trained model, in this process."""

import os
import tempfile
import threading
from pathlib import Path
from typing import TypeAlias

import _lionet
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float32]
PathLike: TypeAlias = str | os.PathLike[str]


def save_array(array: ArrayLike, path: Path) -> str:
    """Arrays travel as .npy files, so that one reader checks and converts all data."""
    np.save(path, np.ascontiguousarray(array), allow_pickle=False)
    return str(path)


def to_numpy(array: _lionet.Array) -> Floats:
    return np.frombuffer(array, np.float32).reshape(array.shape)


class Predictor:
    """Comes from `Job.predictor`, and keeps the parameters as they were then."""

    def __init__(self, model: _lionet.Predictor, job: object) -> None:
        self._model = model
        self._job = job  # It owns files that the model may read.
        self._lock = threading.Lock()
        self.input_shape: tuple[int, ...] = tuple(model.input_shape())
        self.output_shape: tuple[int, ...] = tuple(model.output_shape())
        self.output_names: list[str] = model.output_names()

    def predict(self, records: ArrayLike) -> Floats:
        """One output for each entry of the first axis. The job's mean and std are applied here."""
        with tempfile.TemporaryDirectory(prefix="lionet-") as folder:
            return self.predict_file(save_array(records, Path(folder, "records.npy")))[0]

    def predict_file(self, path: PathLike) -> tuple[Floats, list[str]]:
        """The outputs for whatever `lionet predict` reads, and the file or line of each."""
        with self._lock:
            outputs, sources = self._model.run_file(os.fspath(path))
        return to_numpy(outputs), sources
