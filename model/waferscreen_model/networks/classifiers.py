"""Fitted scikit-learn classifiers as tensor programs, so that they export like the other networks."""

from typing import TypeAlias

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor, nn

from waferscreen_model.wafer import Doubles, Floats

Classifier: TypeAlias = LogisticRegression | SVC | RandomForestClassifier


def margins(classifier: Classifier, features: Floats) -> Doubles:
    """Higher is more like a failure."""
    if isinstance(classifier, RandomForestClassifier):
        return np.asarray(classifier.predict_proba(features)[:, 1])
    return np.asarray(classifier.decision_function(features))


def as_module(classifier: Classifier) -> nn.Module:
    """(dies, features) -> (dies,) `margins`."""
    if isinstance(classifier, RandomForestClassifier):
        return _Forest(classifier)
    return _Kernel(classifier) if isinstance(classifier, SVC) else _Linear(classifier)


def _floats(array: Doubles) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


class _Linear(nn.Module):
    def __init__(self, fitted: LogisticRegression) -> None:
        super().__init__()
        self.weights, self.bias = _floats(fitted.coef_[0]), _floats(fitted.intercept_)

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weights + self.bias


class _Kernel(nn.Module):
    def __init__(self, fitted: SVC) -> None:
        super().__init__()
        self.support, self.weights = _floats(fitted.support_vectors_.T), _floats(fitted.dual_coef_[0])
        self.bias, self.gamma = _floats(fitted.intercept_), float(fitted.gamma)

    def forward(self, features: Tensor) -> Tensor:
        distances = features.square().sum(1, keepdim=True) - 2 * features @ self.support + self.support.square().sum(0)
        return torch.exp(-self.gamma * distances) @ self.weights + self.bias


class _Forest(nn.Module):
    """All trees' nodes in one table. A leaf is its own child, so every walk takes the same number of steps."""

    def __init__(self, fitted: RandomForestClassifier) -> None:
        super().__init__()
        trees = [estimator.tree_ for estimator in fitted.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])

        def joined(name: str) -> Doubles:
            return np.concatenate([getattr(tree, name) for tree in trees])

        def children(name: str) -> Tensor:
            child = joined(name)
            return torch.tensor(np.where(child < 0, np.arange(len(child)), child + np.repeat(roots, sizes)))

        self.roots, self.depth = torch.tensor(roots), max(tree.max_depth for tree in trees)
        self.left, self.right = children("children_left"), children("children_right")
        self.feature, self.threshold = torch.tensor(joined("feature").clip(0)), _floats(joined("threshold"))
        self.value = _floats(joined("value")[:, 0, 1])

    def forward(self, features: Tensor) -> Tensor:
        nodes = torch.zeros_like(features[:, :1], dtype=torch.long) + self.roots  # (dies, trees)
        for _ in range(self.depth):
            goes_left = features.gather(1, self.feature[nodes]) <= self.threshold[nodes]
            nodes = torch.where(goes_left, self.left[nodes], self.right[nodes])
        return self.value[nodes].mean(dim=1)
