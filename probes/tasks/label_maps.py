"""Maps from fine tags to coarse classes."""

import csv
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from featstore.errors import InputError, SettingError, listed
from featstore.paths import PathLike

GivenMap = PathLike | Mapping[str, str] | None

_HEADERS = {"fine", "coarse", "tag", "label", "class", "from", "to"}


@dataclass(frozen=True)
class LabelMap:
    """Two are the same if their classes are, whatever their files were called."""

    name: str = field(compare=False)
    classes: dict[str, str] = field(hash=False)

    def require(self, tags: set[str], where: str) -> None:
        if absent := sorted(tags - self.classes.keys()):
            raise InputError(
                f"The label map {self.name} lacks these tags of {where}: {listed(absent)}. "
                "Add a line for each."
            )


def parse_label_map(flag: str, given: GivenMap) -> LabelMap | None:
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        return _read(Path(given).expanduser())
    pairs = list(given.items()) if hasattr(given, "items") else []
    if not pairs or not all(isinstance(text, str) and text for pair in pairs for text in pair):
        raise SettingError(
            f"{flag}: A label map is a file, or a dict from each tag to its class, as text."
        )
    return LabelMap("coarse", dict(pairs))


def _read(path: Path) -> LabelMap:
    # Imported here: they load Arrow, which --help does without.
    from featstore.corpus.files import require_file, without_extensions
    from featstore.corpus.lines import malformed, read_lines

    lines = [line for line in read_lines(require_file(path)) if line[1].strip()]
    # The way to split that fits most lines, since "," and "#" are tags too.
    splitters = [_delimited("\t"), _delimited(","), _delimited(";"), str.split]
    split = max(splitters, key=lambda each: sum(len(each(text)) == 2 for _, text in lines))
    classes: dict[str, str] = {}
    for number, text in lines:
        if len(pair := split(text)) != 2 or not all(pair):
            if any(pair) and not text.startswith("#"):
                problem = f"expected a tag, a tab and its class, but found {text[:80]!r}."
                raise malformed(path, number, problem)
        elif classes or not {each.lower() for each in pair} <= _HEADERS:
            tag, name = pair
            if classes.setdefault(tag, name) != name:
                problem = f"{tag} is mapped to {classes[tag]} above, and to {name} here. Keep one."
                raise malformed(path, number, problem)
    if not classes:
        raise InputError(f"{path} maps no tag. Write a tag, a tab and its class on each line.")
    return LabelMap(without_extensions(path.name).removesuffix(".csv"), classes)


def _delimited(delimiter: str) -> Callable[[str], list[str]]:
    def split(text: str) -> list[str]:
        try:
            fields = next(csv.reader([text], delimiter=delimiter, strict=True))
        except csv.Error:  # A lone quotation mark is a tag.
            fields = text.split(delimiter)
        while len(fields) > 2 and not fields[-1].strip():
            fields.pop()
        return [field.strip() for field in fields]

    return split
