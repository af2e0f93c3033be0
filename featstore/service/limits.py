"""What a requested build may take. `featstore serve --help` loads this, so it imports little."""

from dataclasses import dataclass

from featstore.spec import Spec, setting
from featstore.wording import parse_size


def _size(default: str, help: str) -> int:
    def parse(flag: str, given: str) -> int:
        return parse_size(given, flag)

    return setting(parse("", default), help, parse=parse, shown=default, metavar="SIZE", type=str)


@dataclass(frozen=True, kw_only=True)
class Limits(Spec):
    max_upload: int = _size("500MB", "Of a corpus, as it is sent.")
    max_words: int = setting(5_000_000, "Of that corpus.", least=1, metavar="N")
    max_queue: int = setting(20, "Builds that run or wait.", least=1, metavar="N")
    max_disk: int = _size("100GB", "What one build may add to the store.")
    min_free: int = _size("5GB", "What it must leave free on the store's disk.")
