"""Attempts at the dies of a simulated wafer, and the files that testers write of them."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from tests.service.floor import as_file
from tests.service.readers.stdf_files import Stdf
from waferscreen.attempts.log import AttemptLog, joined
from waferscreen_model.scoring.model import Model

START = 1_700_000_000
HOUR = 3600


def numbered(wafer):
    """With its tests named as an STDF file names them, so that it can come in any format. See `aliases`."""
    return replace(wafer, tests=tuple(f"{number}:{name}" for number, name in enumerate(wafer.tests, 1)), specs={})


def aliases(fab):
    return {f"{number}:{name}": name for number, name in enumerate(fab.names, 1)}


def ordinary_rows(bundle, wafer):
    """The dies that are farthest from being screened, first."""
    return np.argsort(Model.load(bundle).score(wafer).score)


def at(wafer, hours):
    """As tested so long after the start, or at no known time."""
    return replace(wafer, tested_at=np.full(len(wafer), np.nan if hours is None else START + hours * HOUR, float))


def probed(wafer, rows, kind="clean", hours=None, seed=0):
    """Another test of some dies, which reads a little differently. An `outlier` passes the tester and is screened."""
    dies, sigma = at(wafer.take(np.atleast_1d(rows)), hours), wafer.values[wafer.passed].std(axis=0)
    continuous = [len(np.unique(results)) > len(wafer) / 2 for results in wafer.values.T]
    shift = np.random.default_rng(seed).normal(0, 0.005, dies.values.shape) * continuous
    shift[:, 20:26] += 15 * (kind == "outlier")
    passed = np.full(len(dies), kind != "fail")
    bins = np.where(passed, 1, 2).astype(np.int32)
    values = np.asfortranarray(dies.values + shift * sigma, np.float32)
    return replace(dies, values=values, passed=passed, hard_bin=bins, soft_bin=bins)


def one_after_another(*pieces):
    return joined([AttemptLog.of(piece) for piece in pieces]).rows


def with_dies(wafer, rows, dies):
    """The wafer with `dies` in place of those in `rows`."""
    order = np.arange(len(wafer))
    order[rows] = len(wafer) + np.arange(len(dies))
    return one_after_another(wafer, dies).take(order)


def as_csv(wafer):
    return as_file([wafer], ".csv")


def as_stdf(wafer, offset_hours=0, wcr=None, **header):
    """From a `numbered` wafer. The tester's clock is `offset_hours` ahead of UTC."""
    file = Stdf(lot=wafer.lot_key, part_type="SIM", insertion="", **{"program": "SIM_PROBE"} | header)
    file.data = bytearray(file.data)
    file.wcr(**{"y": b"D"} | (wcr or {}))
    times = np.nan_to_num(wafer.tested_at + offset_hours * HOUR).astype(int)
    for started, rows in groupby(range(len(wafer)), times.__getitem__):
        file.wir(wafer.wf_key, started=started)
        for row in rows:
            site = wafer.site[row]
            file.pir(site)
            for number, (test, value) in enumerate(zip(wafer.tests, wafer.values[row], strict=True), 1):
                file.ptr(number, value, test.partition(":")[2], site)
            flags = 0 if wafer.passed[row] else 8
            file.prr(wafer.die_x[row], wafer.die_y[row], site, flags=flags, hard_bin=wafer.hard_bin[row])
        file.wrr()
    return bytes(file.closed())
