"""Draws the manual's pictures. Run it in the folder where you followed the tutorial."""

import shutil
from pathlib import Path

import plotly.graph_objects as go
from playwright.sync_api import sync_playwright

import waferscreen
from waferscreen.outputs.picture import COLOURS

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def worked_die(model, dies):
    rows = model.explain(dies, dies.index[dies.passed], top=120).query("test == 'delay__t083'")
    chosen = rows.index.isin(dies.query("die_x == 0 and die_y == -16").index)
    figure = go.Figure()
    for name, some, colour, size in (
        ("the wafer's other dies", rows[~chosen], "#8aa", 4),
        ("die (0, -16)", rows[chosen], f"rgb{COLOURS['screen']}", 12),
    ):
        marker = {"color": colour, "size": size}
        figure.add_scatter(x=some.expected * 1e12, y=some.measured * 1e12, name=name, mode="markers", marker=marker)
    figure.update_xaxes(title="predicted from the other tests (ps)").update_yaxes(title="delay__t083, measured (ps)")
    return figure.update_layout(template="simple_white", width=680, height=440, margin={"t": 20})


def main():
    model, dies = waferscreen.load("model"), waferscreen.read("fab/incoming/SIM-01.parquet").query("wf_key == '01'")
    explanation = model.explain(dies, dies.query("die_x == -13 and die_y == 0").index)
    figures = {"explanation": waferscreen.plot_explanation(explanation), "worked-die": worked_die(model, dies)}
    shutil.copy("maps/SIM-01_01.png", IMAGES / "map.png")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, figure in figures.items():
            page = browser.new_page()
            page.set_content(figure.to_html())
            page.locator(".plot-container .main-svg").first.screenshot(path=IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()
