"""A job, as the command line has it: a file, and changes that are merged over it."""

import contextlib
import dataclasses
import itertools
import json
import os
import shutil
import signal
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, Unpack

import _lionet
import numpy as np
from numpy.typing import ArrayLike, NDArray

from lionet import data
from lionet.errors import Interrupted, RunFailed, StopTraining
from lionet.predictor import Floats, PathLike, Predictor, to_numpy

if TYPE_CHECKING:
    from lionet.torch_job import TorchJob

Phase: TypeAlias = Literal["train", "val", "test"]
PHASES = {"train": "kTrain", "val": "kVal", "test": "kTest"}
# A driver takes over the signals of the whole process.
_DRIVING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Metrics:
    """A line of metrics.jsonl. `metrics["loss"]` is one of its values."""

    phase: str
    step: int
    samples: int
    values: dict[str, float]
    # From `test`, as `lionet test --details` gives them.
    details: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __getitem__(self, name: str) -> float:
        return self.values[name]


@dataclasses.dataclass(frozen=True)
class TrainResult:
    step: int  # How many updates the checkpoint holds.
    checkpoint: Path
    test: Metrics | None  # If the job has a test phase, and ran to its end.
    stopped_early: bool = False  # Whether `early_stopping` ended it.


class ModelOptions(TypedDict, total=False):
    """Each is the command-line option of that name."""

    checkpoint: PathLike | None
    batch: int | None
    micro_batch: int | None
    device: str | None
    precision: str | None
    threads: int | None


class TestOptions(ModelOptions, total=False):
    workers: int | None
    hostfile: PathLike | None
    launcher: str | None
    join: int | None
    program: PathLike | None  # The `lionet` that workers run; by default this package's.


class TrainOptions(TestOptions, total=False):
    servers: int | None
    steps: int | None
    resume: bool
    overwrite: bool


def _metrics(line: _lionet.Metrics) -> Metrics:
    return Metrics(line.phase, line.step, line.samples, line.values,
                   json.loads(line.details or "{}"))


@contextlib.contextmanager
def _driving() -> Iterator[None]:
    if not _DRIVING.acquire(blocking=False):
        raise RunFailed("this process is already training or testing; use another process")
    try:
        yield
    except Interrupted as stop:
        received = stop.signal
    else:
        return
    finally:
        _DRIVING.release()
    signal.raise_signal(received)  # Now to the program's own handler: KeyboardInterrupt for Ctrl-C.
    raise Interrupted(received)


class Job:
    """A job file and its workspace. The file is read, and checked, by each call that uses it."""

    def __init__(self, path: PathLike, *, workspace: PathLike | None = None,
                 plugins: Iterable[PathLike] = ()) -> None:
        self.path = Path(path)
        self.workspace = workspace
        self._plugins = [os.fspath(plugin) for plugin in plugins]
        self._patches: list[str] = []
        self._data_patches: dict[tuple[Phase, str], str] = {}  # By phase and input layer.
        self._edited: Path | None = None  # The checkpoint that `set_parameters` wrote.
        self._folder = Path(tempfile.mkdtemp(prefix="lionet-")).resolve()
        self._numbers = itertools.count(1)
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    @classmethod
    def build(cls, text: str = "", /, *, workspace: PathLike | None = None,
              plugins: Iterable[PathLike] = (), **fields: object) -> Self:
        """From a job file's text, or from its fields: dicts for blocks, lists for repeated fields,
        and names such as "kSGD" for enums. An array or DataFrame may stand for a data file."""
        job = cls("", workspace=workspace, plugins=plugins)
        job.path = job._folder / "job.conf"
        job.path.write_text(text or job._text(fields), encoding="utf-8")
        return job.set(**fields) if text else job

    @staticmethod
    def from_torch(module: Any, example: Any, loss: str | Callable[..., Any] = "cross_entropy", *,
                   target: Any = None, folder: PathLike | None = None,
                   workspace: PathLike | None = None, **fields: object) -> "TorchJob":
        """A job that trains a copy of a `torch.nn.Module`, in batches like `example`: a tensor, or
        a tuple or dict of the module's arguments. `loss` is a name, or `function(output, target)`.
        `folder` keeps the job's files, for the command line. `fields` are as for `set`."""
        from lionet.torch_job import TorchJob

        return TorchJob(module, example, loss, target, folder, workspace).set(**fields)

    def set(self, text: str = "", /, **fields: object) -> Self:
        """Merges text, and then fields, over the job, as --set does."""
        self._patches += filter(None, [text, self._text(fields)])
        return self

    def set_data(self, records: Any, labels: Any = None, *, phase: Phase = "train",
                 layer: str = "data") -> Self:
        """Has that phase's input layer read copies of an array or a DataFrame, in place of its
        files. Labels that are floats are numbers to predict. Those of a DataFrame may be the names
        of its columns."""
        return self._set_store(data.settings(records, labels), phase, layer)

    def train(self, *, on_metrics: Callable[[Metrics], object] | None = None,
              **options: Unpack[TrainOptions]) -> TrainResult:
        """As `lionet train`. Ctrl-C, or an exception in `on_metrics`, stops the job with a
        checkpoint, and is then raised here; StopTraining only stops it."""
        run = self._options(options)
        if self._edited and not run.resume and not options.get("checkpoint"):
            run.checkpoint = None
            run.set = [*run.set, self._text({"checkpoint_path": [self._edited]})]

        def report(line: _lionet.Metrics) -> None:
            if on_metrics:
                on_metrics(_metrics(line))

        with _driving():
            result, failure = _lionet.train(run, report)
            self._use_edited(None)
            if failure is None and result.signal != 0:
                raise Interrupted(result.signal)
        if failure is not None and not isinstance(failure, StopTraining):
            raise failure
        test = _metrics(result.test) if result.test else None
        return TrainResult(result.step, Path(result.checkpoint), test, result.stopped_early)

    def test(self, **options: Unpack[TestOptions]) -> Metrics:
        """As `lionet test`."""
        with _driving():
            return _metrics(_lionet.test(self._options(options)))

    def predictor(self, layer: str | None = None, **options: Unpack[ModelOptions]) -> Predictor:
        """As `lionet predict`: it gives `layer`'s output, or by default the net's answer."""
        return Predictor(_lionet.Predictor(self._options(options), layer), self)

    def parameters(self, checkpoint: PathLike | None = None) -> dict[str, Floats]:
        """Copies of the newest parameters; before any training, of those that it starts from."""
        arrays = _lionet.read_parameters(self._options({"checkpoint": checkpoint}))
        return {name: to_numpy(array) for name, array in arrays.items()}

    def state_dict(self, checkpoint: PathLike | None = None) -> dict[str, NDArray[Any]]:
        """The parameters. A job from `from_torch` gives every entry of its module's own."""
        return self.parameters(checkpoint)

    def set_parameters(self, values: Mapping[str, ArrayLike]) -> Self:
        """Changes some or all, for this object's later calls. Training then starts, or resumes,
        from them; until it does, the workspace is as it was."""
        path = self._new_file("parameters", ".safetensors")
        arrays = {name: _lionet.Array(np.shape(value), data.as_array(value).astype("f").tobytes())
                  for name, value in values.items()}
        _lionet.write_parameters(self._options({}), arrays, str(path))
        self._use_edited(path)
        return self

    def arguments(self) -> list[str]:
        """The job for a command that uses its model, such as `lionet export`."""
        run = self._options({})
        given = {"--set": run.set, "--plugin": run.plugins, "--workspace": [run.workspace or ""],
                 "--checkpoint": [run.checkpoint or ""]}
        return [run.job, *(word for name, values in given.items() for value in values if value
                           for word in (name, value))]

    def _set_store(self, store: Mapping[str, object], phase: Phase, layer: str) -> Self:
        """In place of that layer's earlier data, whose settings would otherwise stay."""
        patch = self._text({"neuralnet": {"layer": [
            {"name": layer, "include": [PHASES[phase]], "store_conf": store}]}})
        if earlier := self._data_patches.get((phase, layer)):
            self._patches.remove(earlier)
        self._data_patches[phase, layer] = patch
        return self.set(patch)

    def _use_edited(self, path: Path | None) -> None:
        if self._edited:
            self._edited.unlink()
        self._edited = path

    def _new_file(self, stem: str, suffix: str) -> Path:
        return self._folder / f"{stem}{next(self._numbers)}{suffix}"

    def _text(self, fields: Mapping[str, object]) -> str:
        def plain(value: object) -> object:
            if data.is_data(value):
                return data.save(value, self._new_file("data", ""))
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, os.PathLike):
                return os.fspath(value)
            raise TypeError(f"a job's field cannot be a {type(value).__name__}")

        return _lionet.job_text(json.dumps(fields, default=plain, allow_nan=False))

    def _options(self, options: Mapping[str, object]) -> _lionet.RunOptions:
        run = _lionet.RunOptions()
        own = {"job": self.path, "set": self._patches, "plugins": self._plugins,
               "workspace": self.workspace, "checkpoint": self._edited}
        for name, value in [*own.items(), *options.items()]:
            if name not in own and name not in TrainOptions.__annotations__:
                raise TypeError(f"there is no option '{name}'")
            if value is not None:
                setattr(run, name, os.fspath(value) if isinstance(value, os.PathLike) else value)
        return run
