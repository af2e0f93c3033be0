"""Models, their training, and the build that writes their layers into a store."""

from typing import TYPE_CHECKING

from featstore.lazy import lazy_exports

if TYPE_CHECKING:
    from encoders.building import BuildResult, build
    from encoders.evaluation.run import EvaluateResult, evaluate
    from encoders.live.tapped import TappedModel
    from encoders.previewing import Preview, preview
    from encoders.protocol import Encoder
    from encoders.training.run import TrainResult, train

__all__ = [
    "BuildResult",
    "Encoder",
    "EvaluateResult",
    "Preview",
    "TappedModel",
    "TrainResult",
    "build",
    "evaluate",
    "preview",
    "train",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    BuildResult="building",
    Encoder="protocol",
    EvaluateResult="evaluation.run",
    Preview="previewing",
    TappedModel="live.tapped",
    TrainResult="training.run",
    build="building",
    evaluate="evaluation.run",
    preview="previewing",
    train="training.run",
)
