"""The OpenAPI document, and a page for it that loads nothing from outside."""

from typing import Any

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from swagger_ui_bundle import swagger_ui_path

from waferscreen.api import problems
from waferscreen.api.routes.submissions import json_lot_schemas

# The bundled Swagger UI refuses a document marked 3.1, though it shows ours correctly. `validatorUrl` would call out.
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>waferscreen API</title>
<link rel="icon" href="docs/assets/favicon-32x32.png"><link rel="stylesheet" href="docs/assets/swagger-ui.css">
<div id="api"></div>
<script src="docs/assets/swagger-ui-bundle.js"></script>
<script>
fetch("openapi.json").then(reply => reply.json()).then(spec =>
  SwaggerUIBundle({spec: {...spec, openapi: "3.0.3"}, dom_id: "#api", validatorUrl: null}));
</script></html>"""

_PROBLEM = {
    "description": "A problem",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {"4XX": _PROBLEM, "503": _PROBLEM}


def install(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["schemas"] |= json_lot_schemas() | {"Problem": problems.Problem.model_json_schema()}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    app.add_api_route("/docs", lambda: HTMLResponse(_PAGE), include_in_schema=False)
    app.mount("/docs/assets", StaticFiles(directory=swagger_ui_path))
