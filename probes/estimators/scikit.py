"""Any scikit-learn estimator as a probe. None is ever pickled into a store.

One that turns out to be linear leaves its weights there, like any other linear probe.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featstore.errors import InputError, SettingError
from featstore.fingerprints import bytes_fingerprint, fingerprint
from featstore.results.predictions import Guesses
from featstore.results.result import Weights
from featstore.results.tasks import LabelledRows, Task
from featstore.rows import Vectors
from featstore.storage.records import Record
from probes.estimators.base import Fitted, HeldWeights, Network

if TYPE_CHECKING:
    from probes.estimators.sources import Source

NAME = "sklearn"

_LEAST_LOG = -700.0
_CHECKED_ROWS = 256


@dataclass(frozen=True, eq=False)
class ScikitLearn(Network):
    estimator: Any = None
    """None for a stored result, of which only the weights are left."""
    identity: str = field(default="")
    name = NAME
    holds_all_rows = True

    @classmethod
    def of(cls, estimator: Any) -> ScikitLearn:
        from sklearn.base import clone

        if isinstance(estimator, type) or not hasattr(estimator, "predict"):
            raise SettingError(
                "probe must be a name, or a scikit-learn estimator such as LogisticRegression(), "
                f"and not {estimator!r:.80}."
            )
        try:
            own = clone(estimator)
        except TypeError as error:
            raise SettingError(f"probe is no scikit-learn estimator: {error}") from None
        try:
            return cls(own, fingerprint([version("scikit-learn"), _described(own)]))
        except TypeError:  # Nothing vouches for a user's own code, so it is fitted every time.
            return cls(own, secrets.token_hex(12))

    def key(self) -> Record:
        shown = " ".join(repr(self.estimator).split())[:120].partition(" at 0x")[0]
        return {"estimator": shown, "identity": self.identity}

    def options(self, key: Record) -> str:
        return f"{key['estimator']} {key['identity'][:6]}"

    def for_task(self, *, has_numbers: bool, widths: Sequence[int]) -> ScikitLearn:
        from sklearn.base import is_classifier, is_regressor

        if self.estimator is None:
            raise SettingError("Give a scikit-learn estimator itself, as probe= of probes.run.")
        if not (is_regressor if has_numbers else is_classifier)(self.estimator):
            kinds = ("numbers", "regressor") if has_numbers else ("classes", "classifier")
            raise SettingError(
                f"This task has {kinds[0]}, and {type(self.estimator).__name__} is no {kinds[1]}. "
                "Give one, or a metric of the other kind."
            )
        return self

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        for task, seed in zip(tasks, seeds, strict=True):
            weights = self._fitted(source, task, task.train, seed)
            on_dev = source.tensor(task.dev.rows).cpu().numpy()
            dev = task.dev_score(self.guess(weights, on_dev, are_numbers=task.has_numbers))
            if task.refits:
                weights = self._fitted(source, task, task.seen, seed)
            weights.update(self._linear_form(weights, on_dev[:_CHECKED_ROWS], task.has_numbers))
            yield Fitted(weights, dev)

    def _fitted(self, source: Source, task: Task, part: LabelledRows, seed: int) -> HeldWeights:
        from sklearn.base import clone

        model, labels = clone(self.estimator), part.labels
        unseeded = (k for k, v in model.get_params().items() if "random_state" in k and v is None)
        model.set_params(**dict.fromkeys(unseeded, seed))
        if not task.has_numbers:
            # As the user knows them, for settings such as class_weight.
            are_whole = all(name.removeprefix("-").isdecimal() for name in task.classes)
            names = np.array(task.classes)
            if are_whole and len({*names.astype(int)}) == len(names):
                names = names.astype(int)
            labels = names[labels]
        elif labels.shape[1] == 1:
            labels = labels[:, 0]
        model.fit(source.tensor(part.rows).cpu().numpy(), labels)
        return HeldWeights(held=(model, None if task.has_numbers else names.tolist()))

    def scores(self, weights: Weights, vectors: NDArray[Any]) -> NDArray[Any]:
        if held := getattr(weights, "held", None):
            return _outputs(held[0], held[1], vectors)
        if "output.weight" not in weights:
            raise InputError(
                "This estimator is not linear, and a store holds no pickles, so only its "
                "predictions are kept. For another corpus, give probes.run a test_corpus."
            )
        return super().scores(weights, vectors)

    def guess(self, weights: Weights, vectors: Vectors, *, are_numbers: bool) -> Guesses:
        guesses = super().guess(weights, vectors, are_numbers=are_numbers)
        if are_numbers or not (held := getattr(weights, "held", None)):
            return guesses
        # Its own choice, which may not be that of its highest score.
        numbers = {name: number for number, name in enumerate(held[1])}
        predicted = [numbers[name] for name in held[0].predict(vectors).tolist()]
        return guesses._replace(predicted=np.array(predicted, np.int32))

    def _linear_form(self, weights: HeldWeights, sample: Vectors, are_numbers: bool) -> Weights:
        """Found by trial, which also sees through a pipeline of scalers. Empty if there is none."""
        mean = sample.mean(axis=0)
        steps = np.maximum(sample.std(axis=0), 1e-3 * (np.abs(mean) + 1e-3), dtype=np.float64)
        try:
            outputs = self.scores(weights, np.vstack([mean, mean + np.diag(steps)]))
        except ValueError:  # It takes only some values, or only float32.
            return {}
        matrix = (outputs[1:] - outputs[0]) / steps[:, None]
        form = {"mean": mean, "output.weight": matrix, "output.bias": outputs[0]}
        form = {name: np.ascontiguousarray(each, np.float32) for name, each in form.items()}
        own, linear = self.scores(weights, sample), self.scores(form, sample)
        a, b = (self.guess(each, sample, are_numbers=are_numbers)[0] for each in (weights, form))
        is_close = np.abs(own - linear).max() <= 1e-3 * np.ptp(own, axis=0).max()
        return form if is_close and matrix.any() and (are_numbers or np.array_equal(a, b)) else {}

    def widened(self, weights: Weights, units: Sequence[int], width: int) -> Weights:
        wide = {**weights, "units": np.array(units)}
        return HeldWeights(wide, held=getattr(weights, "held", None))


def _outputs(model: Any, classes: list[Any] | None, vectors: NDArray[Any]) -> NDArray[Any]:
    """Logits in the order of `classes`, or numbers."""
    if classes is None:
        return np.reshape(model.predict(vectors), (len(vectors), -1))
    known, own = model.classes_.tolist(), None
    if hasattr(model, "decision_function"):
        own = np.reshape(model.decision_function(vectors), (len(vectors), -1))
        own = np.hstack([0 * own, own]) if own.shape[1] == 1 else own
    if own is None or own.shape[1] != len(known):
        if hasattr(model, "predict_proba"):
            chances = model.predict_proba(vectors)
        else:
            chances = model.predict(vectors)[:, None] == known
        own = np.log(np.maximum(chances, np.exp(_LEAST_LOG), dtype=np.float64))
    outputs = np.full((len(vectors), len(classes)), _LEAST_LOG)
    outputs[:, [classes.index(name) for name in known]] = own
    return outputs


def _described(value: Any) -> Any:
    """All that decides how it fits. Raises TypeError for code from outside scikit-learn."""
    if value is None or type(value) in (str, bool, int, float):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return [str(value.dtype), value.shape, bytes_fingerprint(value.tobytes())]
    if type(value) in (list, tuple, dict, range):
        items = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, [_described(each) for each in items]]
    kind = type(value)
    # A frozen estimator brings a fit of its own, which its settings do not show.
    is_plain = kind.__module__.startswith("sklearn.") and "frozen" not in kind.__module__
    if is_plain and hasattr(value, "get_params"):
        return [kind.__module__, kind.__name__, _described(value.get_params(deep=False))]
    raise TypeError(kind)
