"""The summary by wafer, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from waferscreen.readers.dies import one_line
from waferscreen.screening.wafer_result import WaferResult

_HEADER = ("lot", "wafer", "dies", "pass", "screen", "fail", "unscored", "screen rate", "status")


def report(results: Sequence[WaferResult]) -> Iterator[str]:
    rows = [_HEADER, *map(_row, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
    for result in results:
        for hold in result.holds:
            yield one_line(f"{result.dies.name} is held. {hold.message}")
    if retests := sum(result.summary.retests for result in results):
        yield f"Rows merged as retests: {retests:,}."
    loss: Counter[str] = Counter()
    flagged: Counter[str] = Counter()
    for result in results:
        loss.update(result.summary.loss)
        flagged.update(result.summary.flagged)
    dies = sum(len(result.dies) for result in results)
    yield f"Yield loss by cause: {_shares(loss, dies)}."
    yield f"Flagged by rules, binding or not: {_shares(flagged, dies)}."


def _row(result: WaferResult) -> tuple[str, ...]:
    wafer = result.summary
    counts = (wafer.dies, wafer.passed, wafer.screened, wafer.failed, wafer.unscored)
    rate = "-" if wafer.screen_rate is None else f"{wafer.screen_rate:.1%}"
    return one_line(wafer.lot_key) or "-", one_line(wafer.wf_key) or "-", *map(str, counts), rate, wafer.status


def _shares(counts: Counter[str], dies: int) -> str:
    return ", ".join(f"{name} {count} ({count / dies:.1%})" for name, count in counts.items() if count) or "none"
