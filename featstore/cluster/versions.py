"""What must be the same on a worker as here."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from featstore.errors import WorkerError, listed
from featstore.fingerprints import bytes_fingerprint
from featstore.lazy import PACKAGES


def versions(libraries: Iterable[str]) -> dict[str, str]:
    return {"featstore": _our_version()} | {name: _version(name) for name in libraries}


def require_versions(wanted: Mapping[str, str]) -> None:
    found = versions(wanted.keys() - {"featstore"})
    if other := [f"{n} {found[n]}, not {each}" for n, each in wanted.items() if found[n] != each]:
        raise WorkerError(
            f"It runs {listed(other)}. Install the same versions there, and restart the worker."
        )


@cache
def _our_version() -> str:
    """With a hash of the code, since two commits between releases share their number."""
    folders = (
        Path(spec.origin).parent for spec in map(find_spec, PACKAGES) if spec and spec.origin
    )
    files = (path for folder in folders for path in sorted(folder.rglob("[a-z_]*.py")))
    code = b"".join(path.read_bytes() for path in files).replace(b"\r\n", b"\n")
    return f"{_version('featstore')} ({bytes_fingerprint(code)[:8]})"


def _version(library: str) -> str:
    """Builds for CPU and for CUDA count as one."""
    try:
        return version(library).partition("+")[0]
    except PackageNotFoundError:
        return "(none)"
