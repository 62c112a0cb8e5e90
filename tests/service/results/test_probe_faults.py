from dataclasses import replace

import numpy as np
import pytest

from tests.service.web.browsing import signed_in, text_of
from waferscreen_model.bundle.folder import read_bundle


@pytest.mark.parametrize(("place", "is_contact"), [("position", True), ("site", True), ("position", False)])
def test_a_place_screened_wafer_after_wafer_is_a_probe_fault_only_on_a_contact_test(
    embedded, bundle, fab, place, is_contact
):
    manifest, wafers = read_bundle(bundle).manifest, fab.lot("P", wafers=4, seed=9, fail_rate=0).wafers
    test = next(test for test in manifest.tests if (test in manifest.contact_tests) == is_contact)
    column, on_site = wafers[0].tests.index(test), np.flatnonzero(wafers[0].site == 2)
    for number, wafer in enumerate(wafers):
        rows = [150] if place == "position" else on_site[number * 4 : number * 4 + 4]
        wafers[number] = replace(wafer, values=wafer.values.copy())
        wafers[number].values[rows, column] += 40 * wafer.values[:, column].std()
    embedded.submit(*wafers)

    found = embedded.get("/v1/lots/1/probe-faults")["items"]

    x, y = (int(axis[150]) for axis in (wafers[0].die_x, wafers[0].die_y))
    expected = [(x, y, None, test, 4) if place == "position" else (None, None, 2, test, 4)] * is_contact
    assert [tuple(fault[name] for name in ("die_x", "die_y", "site", "test", "wafers")) for fault in found] == expected
    assert ("A likely probe fault" in text_of(signed_in(embedded).open("/lots/1"))) == is_contact
