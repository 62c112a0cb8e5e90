"""Replies that are not a plain record: result tables and files."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from fastapi import Response
from pydantic import BaseModel

from waferscreen.outputs.json_text import json_columns, json_rows
from waferscreen.outputs.tables import table_bytes
from waferscreen.outputs.wafer_files import MEDIA_TYPES

JSON = "application/json"
_SAFE_IN_NAMES = "%+=@,"
_TABLE_KINDS = {
    "text/csv": "csv",
    MEDIA_TYPES["parquet"]: "parquet",
    "application/x-parquet": "parquet",
    "application/parquet": "parquet",
}
TABLE_CONTENT: dict[str, Any] = {"content": {MEDIA_TYPES["csv"]: {}, MEDIA_TYPES["parquet"]: {}}}
CSV_ONLY: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {MEDIA_TYPES["csv"]: {}}}}}


def table_reply(accept: str, table: pa.Table, head: BaseModel | None = None) -> Response:
    """CSV or Parquet if preferred. JSON is a list for each column, or `head` with the rows as its `dies`."""
    if kind := _preferred_kind(accept):
        return Response(table_bytes(table, kind), media_type=MEDIA_TYPES[kind])
    if head is None:
        return Response(json_columns(table), media_type=JSON)
    return Response(b'%s,"dies":[%s]}' % (head.model_dump_json().encode()[:-1], json_rows(table)), media_type=JSON)


def attachment(name: str) -> dict[str, str]:
    """Percent-encoded even in the plain form, which `curl -J` reads, so that no name can break out of the header."""
    return {"Content-Disposition": f'attachment; filename="{quote(name, safe=_SAFE_IN_NAMES)}"'}


def _preferred_kind(accept: str) -> str | None:
    ranked = []
    for offer in accept.lower().replace(" ", "").split(","):
        media_type, _, quality = offer.partition(";q=")
        media_type = media_type.partition(";")[0]
        if media_type == JSON or media_type in _TABLE_KINDS:
            # A quality has one digit before its point, so the texts sort as the numbers do.
            ranked.append(((quality or "1").rstrip("0."), _TABLE_KINDS.get(media_type)))
    return max(ranked, key=lambda pair: pair[0], default=("", None))[1]


def csv_reply(name: str, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> Response:
    """A download of rows that hold plain values, or lists of texts."""
    table = pa.table({column: [row.get(column) for row in rows] for column in columns})
    return Response(table_bytes(table, "csv"), headers=attachment(name), media_type=MEDIA_TYPES["csv"])
