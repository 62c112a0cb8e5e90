from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from waferscreen.api.parameters import TheService

router = APIRouter(tags=["probes"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """The process is alive. It needs no thread and no database, so it answers under any load."""
    return {"status": "ok"}


@router.get("/readyz")
def readiness(service: TheService) -> dict[str, str]:
    """The database answers. The port opens only after the active models are warm."""
    service.database.ping()
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: TheService) -> Response:
    return Response(service.metrics.render(), media_type=service.metrics.CONTENT_TYPE)
