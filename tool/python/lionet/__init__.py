"""Lionet from Python: build or load a job, train it, read and set its parameters, and predict.

    job = lionet.Job("lenet.conf")
    job.train(workers=2, on_metrics=print)
    probabilities = job.predictor().predict(images)
"""

import _lionet

from lionet.errors import BadInput, Error, Interrupted, RunFailed, StopTraining
from lionet.job import Job, Metrics, TrainResult
from lionet.predictor import Predictor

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
