"""Models, their training, and the build that writes their layers into a store."""

from typing import TYPE_CHECKING

from featstore.packages import lazy_exports

if TYPE_CHECKING:
    from encoders.building.build import BuildResult, build
    from encoders.building.preview import Preview, preview
    from encoders.evaluation.run import EvaluateResult, evaluate
    from encoders.interventions.own_model import edited
    from encoders.interventions.run import intervene
    from encoders.models.protocol import Encoder
    from encoders.models.tapped import TappedModel
    from encoders.scoring.run import SurprisalResult, surprisal
    from encoders.training.run import TrainResult, train

__all__ = [
    "BuildResult",
    "Encoder",
    "EvaluateResult",
    "Preview",
    "SurprisalResult",
    "TappedModel",
    "TrainResult",
    "build",
    "edited",
    "evaluate",
    "intervene",
    "preview",
    "surprisal",
    "train",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    BuildResult="building.build",
    Encoder="models.protocol",
    EvaluateResult="evaluation.run",
    Preview="building.preview",
    TappedModel="models.tapped",
    TrainResult="training.run",
    build="building.build",
    evaluate="evaluation.run",
    preview="building.preview",
    train="training.run",
    edited="interventions.own_model",
    intervene="interventions.run",
    surprisal="scoring.run",
    SurprisalResult="scoring.run",
)
