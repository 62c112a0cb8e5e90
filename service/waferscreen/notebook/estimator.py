"""The detector as a scikit-learn outlier detector, for plain tables. Needs the `train` extra."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from waferscreen.errors import train_extra
from waferscreen.notebook.learning import train_wafers
from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Doubles, Wafer

with train_extra():
    from sklearn.base import BaseEstimator, OutlierMixin
    from sklearn.utils.validation import check_is_fitted, validate_data

    from waferscreen_model.training.trainer import TrainingOptions

_UNSCORED = 1e6


class OutlierScreen(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Every column is a test, every row a healthy part, and NaN a missing result.

    As everywhere in scikit-learn, lower scores are more abnormal, and `predict` gives -1 for an outlier. A row that
    cannot be scored is an outlier.

    Two kinds of scikit-learn's checks fail, by design. `fit` needs 60 rows to calibrate a yield, and most checks give
    fewer. And the rows of one call are centred on each other, as a wafer's dies are, so a row's score depends on the
    rest of its batch, which `check_methods_subset_invariance` forbids. Score whole batches of 30 rows or more.
    """

    def __init__(self, target_yield: float = 0.95, random_state: int = 42) -> None:
        self.target_yield, self.random_state = target_yield, random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        parts = self._parts(X, reset=True)
        options = TrainingOptions("table", "default", self.target_yield, self.random_state, ChoiceOfTests(keep="."))
        try:
            self.model_ = train_wafers([parts], options)
        except InputError as error:
            raise ValueError(f"{error} (n_samples={len(parts)}, n_features={len(parts.tests)})") from error
        self.offset_ = -self.model_.scorer.threshold()
        return self

    def score_samples(self, X: ArrayLike) -> Doubles:
        check_is_fitted(self, "model_")
        return -np.nan_to_num(self.model_.scorer.score(self._parts(X, reset=False)).score, nan=_UNSCORED)

    def decision_function(self, X: ArrayLike) -> Doubles:
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.int_]:
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _parts(self, table: ArrayLike, reset: bool) -> Wafer:
        values = validate_data(self, table, reset=reset, dtype=np.float32, order="F", ensure_all_finite="allow-nan")
        return Wafer.of(values, list(getattr(self, "feature_names_in_", map("x{}".format, range(values.shape[1])))))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
