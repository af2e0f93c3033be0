"""What must be the same on a worker as here."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from featstore.errors import WorkerError, listed
from featstore.fingerprints import bytes_fingerprint
from featstore.packages import PACKAGES, ROOT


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
    files = (path for name in PACKAGES for path in sorted((ROOT / name).rglob("[a-z_]*.py")))
    code = b"".join(path.read_bytes() for path in files).replace(b"\r\n", b"\n")
    return f"{_version('featstore')} ({bytes_fingerprint(code)[:8]})"


def _version(library: str) -> str:
    """Builds for CPU and for CUDA count as one."""
    try:
        return version(library).partition("+")[0]
    except PackageNotFoundError:
        return "(none)"
