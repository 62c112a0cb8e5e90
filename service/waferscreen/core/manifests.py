"""What a stored model says about itself."""

from waferscreen.core.callers import Caller
from waferscreen.core.models import stored_model
from waferscreen.core.service import Service
from waferscreen_model.scoring.manifest import Manifest


def get_manifest(service: Service, caller: Caller, product: str, version: str) -> Manifest:
    caller.require("read results", product)
    with service.database.reading() as connection:
        model = stored_model(connection, product, version)
    return service.bundles.load(model).manifest
