"""Lionet from Python: build or load a job, train it, read and set its parameters, and predict.

    job = lionet.Job("lenet.conf")
    job.train(workers=2, on_metrics=print)
    probabilities = job.predictor().predict(images)
"""

import os
import sys

# NumPy comes first. In a conda environment it loads that environment's libstdc++, where `_lionet`
# would load the system's, which may be too old for PyTorch and pandas.
import numpy  # noqa: F401

# isort: split
import _lionet

from lionet.errors import BadInput, Error, Interrupted, RunFailed, StopTraining
from lionet.job import Job, Metrics, TrainResult
from lionet.predictor import Predictor

# This Python has the packages that a model's tokenizer needs, and the one on PATH may not.
os.environ.setdefault("LIONET_PYTHON", sys.executable)

__version__: str = _lionet.version()
__all__ = [
    "BadInput",
    "Error",
    "Interrupted",
    "Job",
    "Metrics",
    "Predictor",
    "RunFailed",
    "StopTraining",
    "TrainResult",
]
