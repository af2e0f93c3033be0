"""The text of one training: which sentences, how they are tokenised, and their vocabularies."""

import logging
import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from encoders.lstm.folder import Vocabularies, read_vocabularies
from encoders.lstm.vocabulary import Rules, Vocabulary
from encoders.text.counting import all_words, learn_vocabulary
from encoders.text.looks import looks_of
from encoders.text.moses import DEFAULT_LANGUAGE, language_of
from encoders.text.reading import Text
from encoders.text.sampling import sample_runs, within
from encoders.text.splits import Split
from encoders.text.survey import Survey, survey
from encoders.training.settings import TrainConfig
from featstore.errors import InputError
from featstore.paths import WatchedFiles
from featstore.storage.paths import sync

log = logging.getLogger(__name__)

_READY = "ready"
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 2_000


class Data(NamedTuple):
    vocabularies: Vocabularies
    train: Split
    dev: Split | None


class TrainingText:
    """Making one reads the files once, and writes nothing."""

    def __init__(
        self, train: Text, dev: Text | None, config: TrainConfig, *, dev_was_named: bool
    ) -> None:
        self._config = config
        self._files = WatchedFiles("training")
        for path in (*train.paths, *(dev.paths if dev else [])):
            self._files.watch(path)
        self.languages = _moses_languages(train, config)
        cuts = config.cut_lines and not self.languages[0]
        self._train = train = replace(train, cuts_lines=cuts)
        self._dev = dev = dev and replace(dev, cuts_lines=cuts)
        self._survey = self._surveyed(train, "")
        if (config.sample or config.first) and self._survey.lines < self._survey.sentences:
            log.warning(
                "%s lines were cut into sentences, which are what is sampled. To train on the "
                "same lines as a translation model, give --no-cut-lines.",
                f"{self._survey.lines:,}",
            )
        try:
            self._dev_survey = self._surveyed(dev, " for validation") if dev else None
        except InputError as error:
            if dev_was_named or config.needs_dev:
                raise
            log.warning("There is no validation, because: %s", error)
            self._dev = self._dev_survey = None
        self._held_out = 0
        if dev is None and config.needs_dev:
            share = round(_HELD_OUT_SHARE * self._survey.sentences)
            self._held_out = min(max(share, 2), _MOST_HELD_OUT)
            if self._held_out >= self._survey.sentences:
                raise InputError(
                    f"{train} has too few sentences to hold some out. Give --dev-source."
                )

    @property
    def fingerprints(self) -> dict[str, str]:
        surveys = {"text": self._survey, "dev_text": self._dev_survey}
        return {name: found.fingerprint for name, found in surveys.items() if found}

    def numbered_in(self, folder: Path) -> Data:
        """A resumed training finds it done."""
        objective, ready = self._config.kind, folder / _READY
        train, dev = (Split(folder, name, objective) for name in ("train", "dev"))
        if not ready.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            self._number(train, dev)
            for path in folder.iterdir():
                sync(path)
            ready.touch()
        return Data(read_vocabularies(folder, objective), train, dev if dev.exists() else None)

    def _number(self, train: Split, dev: Split) -> None:
        languages = self.languages
        usable = self._survey.sentences - self._held_out
        train.tokenize(within(self._train.examples("Tokenising"), self._runs(usable)), languages)
        vocabularies = Vocabularies(*map(partial(self._vocabulary, train), train.sides, languages))
        train.number(vocabularies)
        if self._dev or self._held_out:
            if self._held_out:
                log.warning(
                    "There is no --dev-source, so the last %s sentences are held out to validate.",
                    f"{self._held_out:,}",
                )
            first, stop = (0, 1 << 62) if self._dev else (usable, self._survey.sentences)
            examples = (self._dev or self._train).examples("Tokenising")
            dev.tokenize(within(examples, [range(first, stop)]), languages)
            dev.number(vocabularies)
        self._files.check_unchanged()
        for name, content in vocabularies.files().items():
            (train.folder / name).write_bytes(content)

    def _runs(self, usable: int) -> Iterable[range]:
        asked = self._config.sample or self._config.first or usable
        if asked > usable:
            log.warning(
                "%s has only %s sentences to train on, not %s. All are used.",
                *(self._train, f"{usable:,}", f"{asked:,}"),
            )
        if self._config.sample and asked < usable:
            return sample_runs(usable, asked, self._config.seed)
        return [range(min(asked, usable))]

    def _vocabulary(self, train: Split, side: str, language: str | None) -> Vocabulary:
        config, sentences = self._config, partial(train.tokens, side, "Counting words")
        if side == "target" and config.kind.tags:
            return Vocabulary(all_words(sentences), Rules())
        truecase = language is not None if config.truecase is None else config.truecase
        return learn_vocabulary(sentences, config.vocab_size, language, truecase)

    @staticmethod
    def _surveyed(text: Text, purpose: str) -> Survey:
        found = survey(text)
        kind = "parallel lines" if text.target else text.sources[0].description
        log.info("Read %s as %s%s: %s sentences.", text, kind, purpose, f"{found.sentences:,}")
        if found.blank:
            log.warning("Left out %s pairs of %s with a blank side.", f"{found.blank:,}", text)
        return found


def _moses_languages(text: Text, config: TrainConfig) -> list[str | None]:
    """For the source and the target; None where a side is not to be tokenised."""
    looks = looks_of(text)
    if not looks and config.tokenize == "moses":
        raise InputError(f"{text} has its words marked already. Leave out --tokenize moses.")
    languages: list[str | None] = [None, None]
    for side, look in enumerate(looks):
        path, given = text.paths[-side], (config.source_language, config.target_language)[side]
        if config.tokenize == "moses" or (config.tokenize == "auto" and look.raw):
            languages[side] = given or language_of(path) or DEFAULT_LANGUAGE
            log.info("%s is tokenised by Moses, with the rules for %s.", path.name, languages[side])
        elif config.tokenize == "auto":
            log.info("%s looks tokenised, so it is split at spaces.", path.name)
    return languages
