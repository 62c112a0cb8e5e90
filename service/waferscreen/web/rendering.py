"""The templates, and the addresses that they link to."""

import re
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from waferscreen.outputs.picture import COLOURS
from waferscreen.web import figures, outcomes
from waferscreen.web.recipe_form import SETTINGS


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    state, path, query = request.scope["state"], quote(request.scope["path"]), dict(request.query_params)
    done = query.pop("done", "")  # How many dispositions a selection has just made. Links do not pass it on.
    page = request.app.state.templates.get_template(template).render(
        viewer=state.get("caller"), session=state.get("session"), path_here=path, query=query, done=done, **values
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
        "counted": figures.counted,
        "with_setting_links": with_setting_links,
    }
    templates.globals |= {
        "address": address,
        "side_by_side": figures.side_by_side,
        "colours": COLOURS,
        "outcomes": outcomes,
        "plotly": plotly_path,
    }
    return templates


def address(*path: object, **query: object) -> str:
    """Names stay text: each part of the path and each value is encoded."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return "/" + "/".join(quote(str(part), safe="") for part in path) + (f"?{urlencode(given)}" if given else "")


def with_setting_links(message: str, product: str) -> Markup:
    """Each setting that the message names leads to its place in the recipe's form."""
    paths = {name: setting.path for setting in SETTINGS for name in (setting.path.rpartition(".")[2], setting.path)}
    parts = re.split(r"([\w.]*\w)", message)
    for place, word in enumerate(parts):
        # A plain word such as "aliases" or "flat" is taken for a setting only where the message speaks of the recipe.
        if word in paths and (not word.isalpha() or "recipe" in message):
            target = f"{address('products', product, 'recipe')}#{paths[word]}"
            parts[place] = Markup('<a href="{}"><code>{}</code></a>').format(target, word)
    return Markup().join(parts)
