"""The product and lots that the demo and the tutorial use."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from waferscreen_model.simulate.fab import Fab, Lot
from waferscreen_model.wafer import Wafer

_WAFERS = 6
_DEFECT_RATE = 0.01


@dataclass(frozen=True)
class DemoLot:
    remark: str
    lot: Lot
    reprobe: Wafer | None = None
    before: Lot | None = None
    """The same dies at their first insertion, if `lot` is their second."""


def simulated_product() -> Fab:
    return Fab(tests=120, dies=1000)


def healthy_wafers(fab: Fab, hot: bool = False) -> list[Wafer]:
    return [wafer for number in range(6) for wafer in fab.lot(f"TRAIN-{number}", wafers=2, hot=hot).wafers]


def demo_lots(fab: Fab) -> list[DemoLot]:
    usual = partial(fab.lot, wafers=_WAFERS, defect_rate=_DEFECT_RATE)
    probed, mended = usual("SIM-03"), usual("SIM-03", fail_rate=0.0, defect_rate=0.0).wafers[1]
    drifting, held = partial(usual, "SIM-07", kinds=["drift"], fail_rate=0.02), usual("SIM-04")
    held.wafers[2] = usual("SIM-04", fail_rate=0.3, defect_rate=0.0).wafers[2]
    held.defects[:] = [defect for defect in held.defects if defect.wf_key != held.wafers[2].wf_key]
    return [
        DemoLot("defects of six kinds", usual("SIM-01")),
        DemoLot("a faint, recurring defect", usual("SIM-02", kinds=["recurring"])),
        DemoLot("wafer 02 is probed again", probed, mended.take(np.flatnonzero(~probed.wafers[1].passed)[::2])),
        DemoLot("wafer 03 has a low tester yield", held),
        DemoLot("a defect in one corner of every wafer", _in_one_corner(fab, "SIM-05")),
        DemoLot("defects of six kinds", usual("SIM-06")),
        DemoLot("probed hot: a drift since the first probe", drifting(hot=True), before=drifting()),
    ]


def _in_one_corner(fab: Fab, lot_key: str) -> Lot:
    """The same lot with and without defects differs only in the defective dies, so the two can be spliced."""
    healthy = fab.lot(lot_key, _WAFERS)
    struck = fab.lot(lot_key, _WAFERS, defect_rate=0.5, kinds=["recurring"], strength=2.0)
    towards = healthy.wafers[0].die_x - healthy.wafers[0].die_y
    defects = [defect for defect in struck.defects if towards[defect.row] > np.quantile(towards, 0.91)]
    for wafer, source in zip(healthy.wafers, struck.wafers, strict=True):
        rows = [defect.row for defect in defects if defect.wf_key == wafer.wf_key]
        wafer.values[rows] = source.values[rows]
    return Lot(healthy.wafers, defects)
