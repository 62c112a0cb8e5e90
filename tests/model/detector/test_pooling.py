import numpy as np
import pytest
from scipy import stats

from tests.model.detector import references
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.pooling import Signals
from waferscreen_model.detector.tails import Tails, rarity


@pytest.mark.parametrize("law", [stats.norm, stats.t(4), stats.expon])
def test_a_value_is_as_rare_as_the_normal_deviate_with_its_tail_share(law):
    tails = Tails.fit(law.rvs(size=(1, 20_000), random_state=0).astype(np.float32))
    values = np.float32([law.isf(stats.norm.sf([2, 2.5, 3]))])
    np.testing.assert_allclose(np.sqrt(rarity(values, tails)), [[2, 2.5, 3]], atol=0.15)


def test_rarity_and_pooled_evidence_match_their_references(detector, normalized):
    groups, pooling = detector.groups, detector.residuals.pooling
    signals = Signals.of(detector.residuals.adapt(normalized, groups).residuals, normalized.bounded, groups)
    rare, weights = references.rarity(signals.residuals, pooling.residuals), groups.weights[:, None]
    counts, capped, members = weights * ~normalized.missing, rare.clip(max=25), groups.groups.sign().toarray()
    expected = {
        Kind.TEST: (rare * counts).max(axis=0),
        Kind.OVERALL: (rare.clip(max=9) * counts).sum(axis=0) / counts.sum(axis=0),
        Kind.PROGRAM: (members @ ((capped**2 / (capped + 12) - 0.28) * counts)).max(axis=0),
        Kind.OUTLIER: (references.rarity(signals.marginals, pooling.marginals) * weights).max(axis=0),
        Kind.PROGRAM_SHIFT: (
            references.rarity(signals.group_sums, pooling.group_sums) * (members @ weights) / members.sum(1)[:, None]
        ).max(axis=0),
    }
    assert groups.contact.any()
    np.testing.assert_allclose(rarity(signals.residuals, pooling.residuals), rare, rtol=1e-3, atol=1e-3)
    found = pooling.evidence(signals, normalized.missing, groups)
    for kind, values in expected.items():
        np.testing.assert_allclose(found[kind], values, rtol=1e-3, atol=1e-3)
