"""A report's folder, in which only the files that a report wrote are ever replaced."""

import json
import re
from pathlib import Path
from typing import Any

from featstore.errors import ConflictError
from featstore.paths import PathLike, output_path

_MANIFEST = "report.json"
_OWN_FILE = re.compile(r"index\.html|(figures|tables)/[a-z0-9-]+\.(pdf|png|csv|tex)")


def report_folder(out: PathLike) -> Path:
    if (folder := output_path(out)).exists() and not folder.is_dir():
        raise ConflictError(f"{folder} is a file. Give --out a folder.")
    return folder


def written_files(folder: Path) -> list[str]:
    """Those of the report that is there. No other file in its folder is ever touched."""
    try:
        names = read_manifest(folder)["featstore_report"]
        return [name for name in names if _OWN_FILE.fullmatch(name)]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def read_manifest(folder: Path) -> Any:
    return json.loads((folder / _MANIFEST).read_bytes())


def refuse_other_files(folder: Path, made: dict[str, bytes], advice: str) -> None:
    earlier = written_files(folder)
    own = {*earlier, *([_MANIFEST] if earlier else [])}
    taken = [name for name in (*made, _MANIFEST) if name not in own and (folder / name).exists()]
    if taken:
        raise ConflictError(f"{folder / taken[0]} is not from a report. {advice}")


def write_report(folder: Path, made: dict[str, bytes], content: dict[str, Any]) -> None:
    earlier = written_files(folder)

    def note(names: list[str]) -> None:
        manifest = {"featstore_report": names, "version": 1, **content}
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="ascii")

    folder.mkdir(parents=True, exist_ok=True)
    note([*earlier, *made])  # So that a run that is cut short leaves no file unaccounted for.
    for name, data in made.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    for name in set(earlier) - made.keys():
        (folder / name).unlink(missing_ok=True)
    note(list(made))
