"""The few calls that the floor makes, and what their failures mean."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from waferscreen.readers.dies import one_line
from waferscreen_model.errors import WaferscreenError

_Reply = TypeVar("_Reply")

# The reply to a lot comes only once it is stored, and it may have to wait its turn.
_TIMEOUT = httpx.Timeout(600, connect=10)
_OUTAGES = (408, 429, 502, 503, 504)
# A 500 on one file or wafer must not hold up the rest; on the calls that all of them need, it is an outage.
_ANY_FAULT = (*_OUTAGES, 500)


class OutageError(WaferscreenError):
    """The service cannot answer now. Every call is safe to repeat."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class RefusedError(WaferscreenError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Product(msgspec.Struct, frozen=True):
    name: str
    model_version: str | None
    recipe_version: int
    part_type: str = ""
    insertion: str = ""
    temperature: str = ""


class FeedEntry(msgspec.Struct, frozen=True):
    id: int
    product: str
    sequence: int
    withheld: list[str]
    located: bool
    file_stem: str


class Changes(msgspec.Struct):
    items: list[FeedEntry]
    next_after: int


class Hold(msgspec.Struct):
    message: str


class SentWafer(msgspec.Struct):
    id: int
    lot_key: str
    wf_key: str
    revision: int
    status: str
    holds: list[Hold]
    dies: int
    passed: int
    screened: int
    failed: int
    unscored: int
    advisory_only: bool = False


class _Receipt(msgspec.Struct):
    wafers: list[SentWafer]


class _Products(msgspec.Struct):
    items: list[Product]


def open_http(url: str, key: str) -> httpx.Client:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise WaferscreenError(f"{url!r} is not an address ({error}).") from error
    if address.scheme not in ("http", "https") or not address.host:
        raise WaferscreenError(f"{url!r} is not an address such as http://127.0.0.1:8000.")
    if not (key.strip() and key.isascii() and key.strip().isprintable()):
        raise WaferscreenError("A key is needed: set WAFERSCREEN_KEY to one made by `waferscreen keys create`.")
    return httpx.Client(base_url=address, headers={"Authorization": f"Bearer {key.strip()}"}, timeout=_TIMEOUT)


def lots_route(product: str) -> str:
    return f"/v1/products/{quote(product, safe='')}/lots"


@dataclass(frozen=True)
class Connection:
    http: httpx.Client

    def products(self) -> list[Product]:
        return _decoded(self.call("GET", "/v1/products", _ANY_FAULT), _Products).items

    def post_lot(self, product: str, path: Path, name: str) -> list[SentWafer]:
        label = name.encode(errors="replace").decode()
        with path.open("rb") as body:
            reply = self.call("POST", lots_route(product), params={"filename": label}, content=body)
        return _decoded(reply, _Receipt).wafers

    def changes(self, after: int) -> Changes:
        return _decoded(self.call("GET", "/v1/changes", _ANY_FAULT, params={"after": after}), Changes)

    def wafer_file(self, wafer_id: int, kind: str) -> bytes:
        response = self.call("GET", f"/v1/wafers/{wafer_id}/maps/{kind}")
        if hashlib.sha256(response.content).hexdigest() != response.headers.get("X-Checksum-SHA256"):
            raise OutageError(f"The {kind} file of wafer {wafer_id} did not arrive as it was sent.")
        return response.content

    def call(self, method: str, route: str, outages: tuple[int, ...] = _OUTAGES, **arguments: Any) -> httpx.Response:
        try:
            response = self.http.request(method, route, **arguments)
        except httpx.RequestError as error:
            raise OutageError(f"No answer from {self.http.base_url.netloc.decode()} ({error}).") from error
        if response.status_code in outages:
            wait = response.headers.get("Retry-After", "")
            raise OutageError(_detail(response), float(wait) if wait.isdecimal() else 0)
        if not response.is_success:
            raise RefusedError(_detail(response), response.status_code)
        return response


def _decoded(response: httpx.Response, kind: type[_Reply]) -> _Reply:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except msgspec.DecodeError as error:
        raise OutageError(f"The reply is not from a waferscreen service ({error}); check the address.") from error


def _detail(response: httpx.Response) -> str:
    try:
        return one_line(str(response.json()["detail"]))
    except (ValueError, LookupError, TypeError):  # a proxy's own page
        return f"The reply was {response.status_code} {response.reason_phrase}."
