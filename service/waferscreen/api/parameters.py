"""Parameters that many routes take."""

from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request, Security
from fastapi.security import HTTPBearer

from waferscreen.access.callers import Caller
from waferscreen.runtime.service import Service

_INT32_END = 2**31


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request, _: Annotated[object, Security(HTTPBearer(auto_error=False))]) -> Caller:
    """`KeyAuth` has checked the key; the security scheme only tells OpenAPI about it."""
    caller: Caller = request.state.caller
    return caller


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
Id = Annotated[int, Path(ge=0, lt=_INT32_END)]
RevisionNumber = Annotated[int | None, Query(ge=1, lt=_INT32_END, description="The current one by default.")]
Limit = Annotated[int, Query(ge=1, le=10_000)]
TargetYield = Annotated[float, Query(gt=0, lt=1)]
RecentLots = Annotated[int, Query(ge=1, le=25, description="How many of the latest lots.")]
Accept = Annotated[str, Header(include_in_schema=False)]
