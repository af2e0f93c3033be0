"""Probes: classifiers trained on stored features. Nothing here can run an encoder."""

from typing import TYPE_CHECKING

from featstore.packages import lazy_exports

if TYPE_CHECKING:
    from probes.analyses.neurons import Neurons, neurons
    from probes.analyses.pca import pca
    from probes.analyses.similarity import similarity
    from probes.reporting.writing import report
    from probes.running.runner import run
    from probes.statistics.comparison import compare
    from probes.stored.access import Result, load, results

__all__ = [
    "Neurons",
    "Result",
    "compare",
    "load",
    "neurons",
    "pca",
    "report",
    "results",
    "run",
    "similarity",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    Neurons="analyses.neurons",
    neurons="analyses.neurons",
    pca="analyses.pca",
    similarity="analyses.similarity",
    Result="stored.access",
    compare="statistics.comparison",
    load="stored.access",
    report="reporting.writing",
    results="stored.access",
    run="running.runner",
)
