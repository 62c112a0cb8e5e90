"""The figures of the training and evaluation reports, and the page around them."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#777777"  # of Okabe and Ito's colour-blind-safe set


@contextmanager
def chart(into: dict[str, str], title: str, x_label: str, y_label: str) -> Iterator[Axes]:
    """Adds the figure drawn on the axes to `into`, as a data address under its title."""
    figure = Figure(figsize=(5.2, 3.2))
    figure.subplots_adjust(left=0.16, right=0.97, bottom=0.15, top=0.96)
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    into[title] = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def page(template: str, **values: Any) -> bytes:
    environment = Environment(loader=PackageLoader("waferscreen_model.reports"), autoescape=True, trim_blocks=True)
    environment.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format, "figure": "{:.3f}".format}
    return environment.get_template(template).render(**values).encode()
