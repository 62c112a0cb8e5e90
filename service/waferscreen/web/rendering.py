"""The templates, and the addresses that they link to."""

from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from waferscreen.outputs.picture import COLOURS
from waferscreen.web import figures


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    state = request.scope["state"]
    page = request.app.state.templates.get_template(template).render(
        viewer=state.get("caller"), session=state.get("session"), query=dict(request.query_params), **values
    )
    return HTMLResponse(page, status)


def load_templates(plotly_path: str) -> Environment:
    templates = Environment(
        loader=PackageLoader("waferscreen.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: figures.NOTHING if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "whole": "{:,}".format,
        "share": figures.share,
        "figure": figures.figure,
        "time": figures.time,
    }
    templates.globals |= {
        "address": address,
        "side_by_side": figures.side_by_side,
        "colours": COLOURS,
        "plotly": plotly_path,
    }
    return templates


def address(*path: object, **query: object) -> str:
    """Names stay text: each part of the path and each value is encoded."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return "/" + "/".join(quote(str(part), safe="") for part in path) + (f"?{urlencode(given)}" if given else "")
