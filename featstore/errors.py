"""The errors that callers meet. Each message says what is wrong, where, and what to do."""

import errno
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
REPAIR = "Run featstore verify --repair, then the build again, which makes only what is lost."


class FeatstoreError(Exception):
    """Base of all the errors below."""


class SettingError(FeatstoreError, ValueError):
    """An argument or flag has a value that can never be right."""


class InputError(FeatstoreError, ValueError):
    """A corpus, a training text or a model cannot be used."""


class NotFoundError(FeatstoreError, KeyError):
    """There is no such file, model, corpus, layer, column or task."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return str(self.args[0])


class ConflictError(FeatstoreError, FileExistsError):
    """A name or folder is taken by something else."""


class StoreError(FeatstoreError, OSError):
    """A store is absent, out of reach, too new or damaged, or the data was removed from it."""


class DamageError(StoreError):
    """A stored file is missing or does not match its checksum."""

    path: object = None
    problem = "is damaged"

    @classmethod
    def at(cls, path: object, problem: str = problem, advice: str = REPAIR) -> "DamageError":
        error = cls(f"{path} {problem}. {advice}")
        error.path, error.problem = path, problem
        return error


class UnreachableError(StoreError):
    """A service or a bucket gave no usable answer, however often it was asked."""


class RefusedError(StoreError, PermissionError):
    """A bucket or a service does not allow this with these keys or this token."""


class WorkerError(FeatstoreError, RuntimeError):
    """A Dask cluster, or one of its workers, cannot do the work."""


class MissingExtraError(FeatstoreError, ImportError):
    """An optional library is not installed."""


class OutOfMemoryError(FeatstoreError, MemoryError):
    """Even the smallest batch does not fit."""


def is_of_the_system(error: BaseException) -> bool:
    """Such as a lock, a limit or a failing network, which say nothing of what a file holds."""
    # A damaged header can point at a place that no file has.
    of_content = (None, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EINVAL)
    is_refusal = isinstance(error, MemoryError | PermissionError | UnreachableError)
    return is_refusal or getattr(error, "errno", None) not in of_content


def listed(values: Iterable[object], most: int = 40) -> str:
    """Choices as they appear in a message."""
    names = [str(value) for value in values]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more


def require_choice(setting: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise SettingError(f"{setting} must be one of {listed(choices)}, not {value!r}.")


def require_integer(setting: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 2**63:
        raise SettingError(f"{setting} must be a whole number, {least} or more, not {value!r}.")


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs {module}. In featstore's folder, run: pip install '.[{extra}]'"
        )
