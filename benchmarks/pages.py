"""Times each page in headless Chromium, from the click to its last chart: python -m benchmarks.pages"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from playwright.sync_api import Page, sync_playwright

from benchmarks.records import markdown
from tests.quick import train_quickly
from tests.servers.service import RunningService
from tests.service.floor import Floor, as_file, die_path, first
from waferscreen_model.simulate import Fab

SHAPES = [(1000, 120), (2760, 3034), (50_000, 40)]
WAFERS, REPEATS = 3, 3
_ALL_DRAWN = "() => !document.querySelector(':is(.chart, canvas):not([data-drawn])')"
_NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def die_page(die: dict) -> str:
    return die_path(die).removeprefix("/v1")


def seconds(page: Page, action: Callable[[], object], redraws: str = "") -> float:
    times = []
    for _ in range(REPEATS):
        if redraws:
            page.locator(redraws).evaluate("chart => delete chart.dataset.drawn")
        started = time.perf_counter()
        action()
        page.wait_for_function(_ALL_DRAWN)
        page.evaluate(_NEXT_FRAME)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure(page: Page, product: str, reply: dict) -> dict[str, float]:
    die = first(reply, "screen")
    paths = {
        "Lots": "/",
        "A lot": f"/lots/{reply['wafers'][0]['lot_id']}",
        "Flagged dies": f"/dies?decision=screen&product={product}",
        "Models": f"/products/{product}",
        "The next die of that wafer": die_page(die),
        "Look-alikes": die_page(die) + "/similar",
        "A wafer": f"/wafers/{die['wafer_id']}",
    }
    firsts = iter({one["wafer_id"]: one for one in reply["dies"] if one["decision"] == "screen"}.values())
    times = {"A wafer's first die": seconds(page, lambda: page.goto(die_page(next(firsts))))}
    times |= {name: seconds(page, lambda path=path: page.goto(path)) for name, path in paths.items()}
    spans, steps = iter([20, 10, 5]), iter(range(REPEATS))
    zoom = "to => Plotly.relayout('map', {'xaxis.range': [-to, to], 'yaxis.range': [to, -to]}).then(() => {})"
    return times | {
        "Its map by a test": seconds(page, lambda: page.locator("[data-test]").first.click(), redraws="#map"),
        "Pointing at a die": seconds(page, lambda: page.mouse.move(400 + 20 * next(steps), 500)),
        "Zooming": seconds(page, lambda: page.evaluate(zoom, next(spans))),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        fabs = {f"{dies}x{tests}": Fab(tests=tests, dies=dies) for dies, tests in SHAPES}
        models = [train_quickly(fab.lot("T", 1).wafers, Path(scratch, name), name) for name, fab in fabs.items()]
        with (
            RunningService(Path(scratch, "data"), models=models) as service,
            playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
        ):
            page = browser.new_page(base_url=service.url, viewport={"width": 1360, "height": 900})
            page.set_extra_http_headers({"Authorization": f"Bearer {service.key}"})
            times = {}
            for name, fab in fabs.items():
                lot = as_file(fab.lot("L", WAFERS, defect_rate=0.01).wafers)
                times[name] = measure(
                    page, name, Floor(service.client).post(f"/v1/products/{name}/lots", 201, content=lot)
                )
    print(markdown(pd.DataFrame(times).rename_axis("Seconds; dies x tests")))


if __name__ == "__main__":
    main()
