"""The exceptions. Their messages are those that the `lionet` command prints."""


class Error(Exception):
    """What Lionet's own failures have in common."""


class BadInput(Error, ValueError):
    """A fault in the job, an argument or the data: the command's exit status 2."""


class RunFailed(Error, RuntimeError):
    """The run itself failed, as by diverging: the command's exit status 1."""


class Interrupted(Error):
    """A signal stopped the run, and the program's handler of it raised nothing."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal

    def __str__(self) -> str:
        return f"stopped by signal {self.signal}"


class StopTraining(Exception):
    """Raise it in `on_metrics` to end training early, with a checkpoint."""
