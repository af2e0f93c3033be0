"""Which settings a request to a service may have, and the models that a service builds for it."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from encoders.models.folders import expand_models, is_hub_name
from encoders.spec import BuildSpec
from featstore.compute.cluster import require_one_cluster
from featstore.corpus.upload import Header
from featstore.errors import NotFoundError, SettingError, listed
from featstore.paths import absolute, last_part
from featstore.remote.routes import LimitError
from featstore.service.limits import Limits
from featstore.spec import flag_of
from featstore.storage.records import Record
from featstore.wording import size_text

_ALLOWED = (
    *("model", "layers", "rows", "site", "template", "chat", "system", "span", "role", "keep"),
    *("pooling", "input", "context", "window", "weights", "precision", "bos", "language"),
    *("untrained", "seed", "model_name", "corpus_name", "format", "dtype", "meta"),
    *(
        "erase",
        "steer",
        "scale",
        "toward",
        "ablate",
        "top",
        "fit_corpus",
        "edit_layer",
        "edit_site",
    ),
)
"""So a new setting is refused until it is known to name no path, other model or code."""
_PROGRAM = (
    "import featstore.packages as p; p.prefer_our_modules(); "
    "import encoders.building.requested as r; r.main()"
)


def settings_of(spec: BuildSpec) -> Record:
    """All but those of its corpus, which the client reads itself."""
    rows = spec.row_settings
    parts = (spec, rows, rows.texts, spec.running, spec.editing, spec.writing)
    settings = {name: value for part in parts for name, value in part.changed().items()}
    _require_allowed(settings)
    return settings


def _require_allowed(settings: Mapping[str, Any]) -> None:
    for name in settings.keys() - set(_ALLOWED):
        if name == "overwrite":
            advice = "Give a new --model-name or --corpus-name, or ask its owner."
            raise SettingError(f"A request to a service cannot replace an entry. {advice}")
        raise SettingError(
            f"A request to a service cannot have {flag_of(name)[:40]}, since its owner chooses "
            "the files, the code and the device. Leave it out, or build on that machine."
        )


@dataclass(frozen=True)
class AllowedBuilds:
    """What `featstore serve --allow-model` offers."""

    store: str
    allowed: Mapping[str, tuple[str, str]]
    """By what a client may call it, each model and its name in the store."""
    limits: Limits
    workers: int | None
    scheduler: str | None

    @classmethod
    def of(
        cls,
        store: str,
        patterns: Sequence[str],
        limits: Limits,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> "AllowedBuilds":
        require_one_cluster(workers, scheduler)
        allowed = dict[str, tuple[str, str]]()
        for model in expand_models(patterns):
            if (name := last_part(folder := absolute(Path(model).expanduser()))) in allowed:
                raise SettingError(
                    f"Two allowed models would be named {name}. Allow a link to one instead, "
                    "under another name."
                )
            if is_hub_name(model):
                allowed |= dict.fromkeys([model, name], (model, name))
            elif folder.is_dir():
                allowed[name] = str(folder), name
            else:
                raise NotFoundError(f"There is no folder {model}. Check --allow-model.")
        return cls(store, allowed, limits, None if scheduler else workers or 1, scheduler)

    @property
    def models(self) -> list[str]:
        return list(self.allowed)

    def spec_for(self, header: Header, **more: Any) -> BuildSpec:
        _require_allowed(settings := header.settings)
        if not isinstance(asked := settings.get("model"), str) or asked not in self.allowed:
            raise NotFoundError(f"Choose --model from: {listed(self.models)}.")
        model, name = self.allowed[asked]
        try:
            spec = BuildSpec.parse(**settings | more | {"model": model})
        except (TypeError, AttributeError, KeyError):
            raise SettingError("A setting of this request has the wrong type.") from None
        if spec.model_name != name and spec.model_name in self.allowed:
            raise SettingError(
                f"{spec.model_name} is another model's name. Give a new --model-name."
            )
        return spec

    def check(self, header: Header) -> None:
        texts = self.spec_for(header).row_settings.texts
        fixed = len(texts.template or "") + len(texts.system or "")
        columns = sum(name is not None for _, name in texts.template_parts)
        size = fixed * header.total("sentences") + max(columns - 4, 0) * header.total("size")
        if size > self.limits.max_upload:
            raise LimitError(
                f"With this template or system prompt, the texts pass the service's limit of "
                f"{size_text(self.limits.max_upload)} (--max-upload). Send fewer of them."
            )

    def command(self, upload: Path) -> list[str]:
        return [sys.executable, "-P", "-c", _PROGRAM, json.dumps(asdict(self)), str(upload)]
