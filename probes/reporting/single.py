"""One figure as a file, outside a report."""

from pathlib import Path

from featstore.errors import SettingError, listed
from featstore.paths import PathLike, output_path
from featstore.storage.paths import write_file
from probes.reporting.content import Chart

_FORMATS = (".png", ".pdf", ".svg")


def figure_path(out: PathLike) -> Path:
    """To be checked before the work."""
    if (path := output_path(out)).suffix.lower() not in _FORMATS:
        raise SettingError(f"{path} must end in one of {listed(_FORMATS)}, which sets the format.")
    return path


def save_figure(chart: Chart, path: Path) -> None:
    from probes.reporting.drawing import render  # matplotlib is slow to import.

    write_file(path, render(chart, [kind := path.suffix.lower()[1:]])[0][kind])
