"""The one exception, and the failures of users' code and of PyTorch that become it."""

import contextlib
from collections.abc import Iterator


class ExportError(ValueError):
    """A module, loss or example that cannot become a job."""


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """PyTorch's exporter wraps an error in pages of advice, so the message is the innermost one."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise ExportError(f"{what}: {type(cause).__name__}: {reason}") from error
