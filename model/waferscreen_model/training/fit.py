"""What a variant's training gives back."""

from dataclasses import dataclass

from waferscreen_model.detector.base import Detector
from waferscreen_model.detector.pooling import Signals
from waferscreen_model.wafer import Doubles, Floats, Indices


@dataclass(frozen=True, eq=False)
class Fit:
    detector: Detector
    files: dict[str, bytes]
    """The exported graphs."""
    losses: dict[str, list[float]]
    calibrating: Indices
    """The dataset's dies that set the threshold."""
    scores: Doubles
    """Theirs, out of sample."""
    gross_dies: int
    framed: Floats
    signals: Signals
    """Both are of all the dataset's dies, as the detector would observe them."""
