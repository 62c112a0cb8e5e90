"""Adds the pages to the application."""

from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from waferscreen.web.forms import checked_form
from waferscreen.web.rendering import load_templates
from waferscreen.web.routes import dies, failures, lots, models, recipes, signing, submissions, wafers
from waferscreen.web.session_auth import SessionAuth, answer


def install(app: FastAPI) -> None:
    """Call it after adding `KeyAuth`, so that `SessionAuth` sees a request first."""
    for routes in (signing, lots, wafers, submissions, dies, models, recipes, failures):
        app.include_router(routes.router, dependencies=[Depends(checked_form)], include_in_schema=False)
    app.state.templates = load_templates(_serve_plotly(app))
    app.mount("/static", _Assets(directory=Path(__file__).with_name("static")))
    app.add_exception_handler(HTTPException, answer)
    app.add_exception_handler(RequestValidationError, answer)
    app.add_middleware(SessionAuth)


class _Assets(StaticFiles):
    def file_response(self, *args: Any, **options: Any) -> Response:
        """Revalidated each time, so that an upgrade never meets an old script."""
        response = super().file_response(*args, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def _serve_plotly(app: FastAPI) -> str:
    plotly = distribution("plotly")
    path, file = f"/static/plotly-{plotly.version}.js", str(plotly.locate_file("plotly/package_data/plotly.min.js"))
    for_good = {"Cache-Control": "max-age=31536000, immutable"}
    app.add_api_route(path, lambda: FileResponse(file, headers=for_good), include_in_schema=False)
    return path
