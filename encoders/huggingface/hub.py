"""Downloads from the Hugging Face Hub: only the files needed, and all from one commit."""

import logging
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from encoders.folders import CONFIG
from encoders.huggingface.files import ADAPTER, Folder, matching, weight_names
from featstore.errors import FeatstoreError, InputError, NotFoundError, require_extra

log = logging.getLogger(__name__)

_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def is_hub_name(name: object) -> bool:
    """A Path is never one, and a folder of that name comes first."""
    return isinstance(name, str) and bool(_NAME.fullmatch(name)) and not Path(name).exists()


class Repository:
    def __init__(self, name: str, revision: str | None, nearby: str = "") -> None:
        purpose = f"{name} is not a model folder.{nearby} Downloading it from the Hub"
        require_extra("huggingface_hub", "hf", purpose)
        self._hub = import_module("huggingface_hub")
        self._name, self._revision, self._nearby = name, revision, nearby
        # The cache keeps each commit's files in a folder of that name.
        path = self._download(CONFIG, revision).parent
        self.folder = Folder(path, name, commit=path.name)
        self._unreached: Exception | None = None
        try:
            timeout = self._hub.constants.HF_HUB_ETAG_TIMEOUT
            info = self._hub.HfApi().model_info(name, revision=path.name, timeout=timeout)
            self._names = [file.rfilename for file in info.siblings]
        except Exception as error:  # The HTTP library, and so its errors, vary by version.
            self._unreached, self._names = error, [file.name for file in path.iterdir()]
            log.warning("The Hub was not asked or did not answer. Using the cached %s.", name)

    def fetch(self, patterns: Iterable[str]) -> None:
        for name in matching(self._names, patterns):
            self._download(name, self.folder.commit)

    def fetch_weights(self) -> None:
        names = weight_names(self._names)
        if not names and self._unreached:
            raise self._explained(self._unreached) from self._unreached
        self.fetch([ADAPTER, *names])

    def _download(self, file: str, revision: str | None) -> Path:
        try:
            return Path(self._hub.hf_hub_download(self._name, file, revision=revision))
        except Exception as error:
            if isinstance(error, OSError) and error.errno:  # The disk, not the network
                raise
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> FeatstoreError:
        name, errors, cause = self._name, self._hub.errors, error.__cause__ or error
        answers = (getattr(each, "response", None) for each in (error, cause))
        status = next((answer.status_code for answer in answers if answer is not None), None)
        if isinstance(error, errors.GatedRepoError):
            return InputError(
                f"{name} is gated. Accept its terms on the Hub, and log in with: hf auth login"
            )
        unknown = isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError)
        if status == 404 and self._revision and not unknown:
            return NotFoundError(
                f"The Hub has no revision {self._revision!r} of {name} with a {CONFIG}. "
                "Give --revision a branch, a tag or a whole commit hash."
            )
        if status in (401, 403, 404) or unknown:
            return NotFoundError(
                f"{name} is not a model: there is no such folder, and the Hub shows no model of "
                f"that name with a {CONFIG}. Check the spelling, as in google-bert/bert-base-cased;"
                f" for a private model, log in with: hf auth login.{self._nearby}"
            )
        reason = str(cause).partition("\n")[0][:120] or type(cause).__name__
        if self._hub.constants.HF_HUB_OFFLINE:
            reason = "HF_HUB_OFFLINE is set"
        return NotFoundError(
            f"{name} is not a model folder, is not whole in the cache, and the Hugging Face Hub "
            f"cannot be reached ({reason}). Check the name and the network, or download the model "
            f"elsewhere and name its folder.{self._nearby}"
        )
