"""The settings of an evaluation."""

from dataclasses import dataclass, field

from featstore.compute.devices import check_device, device_setting
from featstore.corpus.options import ReadOptions
from featstore.spec import Spec, setting


@dataclass(frozen=True, kw_only=True)
class EvaluateSpec(Spec):
    reading: ReadOptions = field(default_factory=ReadOptions)
    task: str | None = setting(None, "word2tag's labels.", shown="as in training", metavar="NAME")
    beam: int = setting(5, "1 is greedy search.", least=1)
    name: str | None = setting(
        None, "For the scores.", shown="the file's, with its folder", metavar="NAME"
    )
    model_name: str | None = setting(None, "Of word2tag's entry, as in build.", metavar="NAME")
    corpus_name: str | None = setting(None, "Of word2tag's entry, as in build.", metavar="NAME")
    overwrite: bool = setting(False, "Replace another --output, or word2tag entry.")
    device: str = device_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device(self.device)
