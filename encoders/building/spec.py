"""All that a user says about a build. It imports little, since `--help` loads it."""

from dataclasses import dataclass, field
from typing import Any

from encoders.models.protocol import ModelOptions
from featstore.corpus.options import CorpusSpec
from featstore.layers import LayerChoice, parse_layers
from featstore.spec import Spec, setting
from featstore.storage.writing.options import WriteOptions, require_name


@dataclass(frozen=True, kw_only=True)
class BuildSpec(Spec):
    """Its settings and those of the specs within it are the flags of `featstore build`."""

    model: Any = setting(
        None,
        "A name on the Hugging Face Hub, or a folder saved by transformers or featstore train. "
        "Repeat it, or give a pattern such as 'run/checkpoint-*', for several.  [required]",
        metavar="MODEL",
        multiple=True,
    )
    """One model, which may be in memory. The command makes a spec for each that it is given."""
    corpus: CorpusSpec = field(default_factory=CorpusSpec)
    layers: LayerChoice = setting(
        None, "4, 0-4 or 0,2; 0 is the embedding.", flags=["--layers", "--layer"], shown="all"
    )
    running: ModelOptions = field(default_factory=ModelOptions)
    model_name: str | None = setting(
        None,
        "{name} in it stands for the default.",
        shown="the last part of --model",
        metavar="NAME",
    )
    writing: WriteOptions = field(default_factory=WriteOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layers", parse_layers(self.layers))
        if self.model_name is not None:
            require_name("model", self.model_name)
