"""From `--source` and `--target` to the files that they mean."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from encoders.objectives import Objective
from encoders.text.reading import Text
from featstore.corpus.files import CorpusFile, inspect_file, require_file
from featstore.corpus.folders import find_files
from featstore.corpus.options import ReadOptions
from featstore.corpus.splits import SPLIT_WORDS, split_of
from featstore.corpus.text import PLAIN
from featstore.errors import InputError, SettingError, listed
from featstore.paths import PathLike
from featstore.storage.row_table import choose_task

_SENTENCES_TO_INSPECT = 10_000
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)


def find_text(
    objective: Objective,
    source: PathLike,
    target: PathLike | None,
    split: str,
    options: ReadOptions,
    task: str | None,
) -> Text:
    """Of a folder, the files of `split`."""
    path = Path(source).expanduser()
    if target is not None:
        if not objective.parallel:
            raise SettingError(
                f"--target does not apply to {objective.name}. It is for translation. Leave it out."
            )
        paths = [require_file(each) for each in (path, Path(target).expanduser())]
        if options.corpus_format not in (None, "text") or any(
            ".conll" in p.name.lower() for p in paths
        ):
            raise InputError(
                f"With --target, {listed(paths)} must be plain text, a sentence a line. For "
                "word2tag on a treebank, give --task instead."
            )
        return Text(objective, (CorpusFile(paths[0], PLAIN, options),), paths[1], task)
    if objective.parallel and not objective.tags:
        raise SettingError("translation needs --target: the source's translation, line by line.")
    found = find_files([path], {}, options)
    files = tuple(file for own, file in found if own in (None, split))
    if not files:
        raise InputError(f"{path} has no file with {split} in its name. Name the file to use.")
    if not objective.tags:
        return Text(objective, files)
    # Or the tagger would be trained on the sentences that a build of this file tests on.
    whole = found[0][0] is None and split_of(files[0].path) is None and split in ("train", "test")
    return Text(objective, files, task=_task_of(files[0], task), part=split if whole else None)


def find_dev_text(train: Text, source: PathLike, options: ReadOptions) -> Text | None:
    """A folder's dev split, or valid.en beside train.en."""
    path = Path(source).expanduser()
    if train.part:
        return replace(train, part="dev")
    if not path.is_file():
        files = files_of(path, ("dev",), options)
        return Text(train.objective, files, task=train.task) if files else None
    for word in (word for word, split in SPLIT_WORDS.items() if split == "dev"):
        twins = [each.with_name(_TRAIN.sub(word, each.name)) for each in train.paths]
        if all(twin.is_file() and twin not in train.paths for twin in twins):
            like = train.sources[0]
            file = (
                replace(like, path=twins[0]) if like.is_plain else inspect_file(twins[0], options)
            )
            return Text(train.objective, (file,), train.target and twins[1], train.task)
    return None


def files_of(
    path: Path, splits: Sequence[str | None], options: ReadOptions
) -> tuple[CorpusFile, ...]:
    found = find_files([path], {}, options)
    return tuple(file for split, file in found if split in splits)


def _task_of(file: CorpusFile, task: str | None) -> str:
    tasks = sorted(
        {
            name
            for sentence in islice(file.sentences(lambda _: None), _SENTENCES_TO_INSPECT)
            for name, labels in sentence.all_labels().items()
            if any(label is not None for label in labels)
        }
    )
    if not tasks:
        raise InputError(
            f"{file.path} has no labels. word2tag needs a labelled corpus, or tags in --target."
        )
    return choose_task(task, tasks, file.path)
