"""Templates, and how they write numbers, times and addresses."""

import math
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from waferscreen.formats.picture import COLOURS

_NOTHING = "\N{EN DASH}"


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    state = request.scope["state"]
    page = request.app.state.templates.get_template(template).render(
        caller=state.get("caller"), session=state.get("session"), query=dict(request.query_params), **values
    )
    return HTMLResponse(page, status)


def load_templates(plotly_path: str) -> Environment:
    templates = Environment(
        loader=PackageLoader("waferscreen.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: _NOTHING if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {"whole": "{:,}".format, "share": _share, "figure": _figure, "time": _time}
    templates.globals |= {"address": address, "digits_apart": _digits_apart, "colours": COLOURS, "plotly": plotly_path}
    return templates


def address(*path: object, **query: object) -> str:
    """Names stay text: each part of the path and each value is encoded."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return "/" + "/".join(quote(str(part), safe="") for part in path) + (f"?{urlencode(given)}" if given else "")


def _share(part: float | None, whole: float = 1) -> str:
    """A small loss does not read as none, nor a yield with a loss as 100%."""
    if part is None or not whole:
        return _NOTHING
    gap = min(part / whole, 1 - part / whole)
    return f"{part / whole:.{max(1, min(4, math.ceil(-math.log10(gap)) - 2)) if gap > 0 else 1}%}"


def _figure(value: float | None, digits: int = 3) -> str:
    return _NOTHING if value is None else f"{value:.{digits}g}"


def _digits_apart(measured: float | None, expected: float | None) -> int:
    """As many as it takes to see the difference, up to what a float32 holds."""
    if not measured or expected is None or measured == expected:
        return 4
    return max(4, min(7, math.ceil(math.log10(abs(measured / (measured - expected)))) + 2))


def _time(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M}"
