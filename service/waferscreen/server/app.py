"""Builds the application around a service."""

from importlib.metadata import version

from fastapi import FastAPI

from waferscreen.api import reference
from waferscreen.api.key_auth import KeyAuth
from waferscreen.api.request_log import RequestLog
from waferscreen.api.routes import access, dies, lots, probes, products, submissions, wafers
from waferscreen.products.catalog import active_models
from waferscreen.runtime.service import Service
from waferscreen.web import site


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="waferscreen",
        version=version("waferscreen"),
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for routes in (submissions, dies, wafers, lots, products, access):
        app.include_router(routes.router, prefix="/v1", responses=reference.PROBLEM_RESPONSES)
    app.include_router(probes.router, responses={"503": reference.PROBLEM_RESPONSES["503"]})
    reference.install(app)
    # The last one added is the outermost.
    app.add_middleware(KeyAuth, service=service)
    site.install(app)
    app.add_middleware(RequestLog, metrics=service.metrics)
    service.metrics.watch_capacity(lambda: service.admission.in_work, service.settings.max_lots_in_work)
    service.metrics.watch_models(lambda: {model.product: model.version for model in active_models(service)})
    return app
