import numpy as np

from waferscreen_model.rules.baseline import fit_baseline
from waferscreen_model.rules.findings import Strictness, apply_rules
from waferscreen_model.wafer import Wafer


def one_test(values, **columns):
    return Wafer.of(np.array(values, float)[:, None], ["t"], **columns)


def grid(side, step=(1, 1)):
    y, x = np.mgrid[:side, :side].reshape(2, -1)
    return {"die_x": x * step[0], "die_y": y * step[1]}


def flagged(rule, wafer, training=None, **strictness):
    """The rows that a rule flags, with the wafer itself as the history unless one is given."""
    findings = apply_rules(wafer, fit_baseline(training or [wafer]), Strictness(**strictness))
    return np.flatnonzero(findings.flags & rule).tolist()
