"""Exports a fitted classifier to ONNX, as a graph from features to margins."""

import warnings

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from waferscreen_model.bundle.runtime import onnx_graph
from waferscreen_model.training.export import check_export
from waferscreen_model.training.known_failures.classifier import Classifier, margins
from waferscreen_model.wafer import Floats

_CHECK_DIES = 200
_OPSETS = {"": 18, "ai.onnx.ml": 1}


def export_classifier(classifier: Classifier, features: Floats) -> bytes:
    """skl2onnx gives a label and a score for each class; the graph returns only the failures' score."""
    options = {"zipmap": False} | ({"raw_scores": True} if isinstance(classifier, LogisticRegression) else {})
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about attributes that skl2onnx reads
        model = to_onnx(classifier, features[:1], name="known_failure", options=options, target_opset=_OPSETS)
    graph, column = model.graph, 0 if isinstance(classifier, SVC) else 1  # libsvm's sign is the other way round
    graph.initializer.append(numpy_helper.from_array(np.array(column), "failure_class"))
    graph.node.append(helper.make_node("Gather", [graph.output[1].name, "failure_class"], ["margins"], axis=1))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("margins", TensorProto.FLOAT, [None]))
    content, some = model.SerializeToString(), features[:_CHECK_DIES]
    check_export("classifier on onnx", onnx_graph(content, cpu_only=True)(some), margins(classifier, some))
    return bytes(content)
