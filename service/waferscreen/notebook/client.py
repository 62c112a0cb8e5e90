"""A running service, from Python."""

import io
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow.parquet as pq

from waferscreen.client.connection import Connection, lots_route, open_http
from waferscreen.notebook.frames import Dies, Source, paths_of
from waferscreen.notebook.settings import settings_of
from waferscreen.outputs.tables import write_die_table
from waferscreen.outputs.wafer_files import MEDIA_TYPES
from waferscreen.readers.reading import list_uploads
from waferscreen_model.wafer import Wafer

_PAGE = 10_000


class Client:
    """The address and the key default to WAFERSCREEN_URL and WAFERSCREEN_KEY.

    A refusal raises `RefusedError`. `OutageError` means that the same call will do later; every call is safe to repeat.
    """

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        url = url or os.environ.get("WAFERSCREEN_URL", "http://127.0.0.1:8000")
        self._connection = Connection(open_http(url, key or os.environ.get("WAFERSCREEN_KEY", "")))

    def submit(self, dies: Dies, product: str, **settings: Any) -> pd.DataFrame:
        """Store a lot. Returns the result table of its wafers, with any dies that the service had of them before.

        `settings` say how to read a DataFrame, as for `read`. Files are sent as they are, for the service to read.
        """
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            paths = _written(dies, settings, Path(folder)) if isinstance(dies, pd.DataFrame) else paths_of(dies)
            files = [("file", (one.path.name, stack.enter_context(one.path.open("rb")))) for one in list_uploads(paths)]
            accept = {"Accept": MEDIA_TYPES["parquet"]}
            reply = self._connection.call("POST", lots_route(product), files=files, headers=accept)
        results: pd.DataFrame = pq.read_table(io.BytesIO(reply.content)).to_pandas()
        return results

    def dies(self, **filters: Any) -> pd.DataFrame:
        """The current result of every stored die that matches. The filters are those of `GET /v1/dies`."""
        given = {name: value.isoformat() if hasattr(value, "isoformat") else value for name, value in filters.items()}
        query, rows = {name: value for name, value in given.items() if value is not None} | {"limit": _PAGE}, []
        while True:
            page = self._connection.call("GET", "/v1/dies", params=query).json()
            rows += page["items"]
            if not page["next_cursor"]:
                break
            query["cursor"] = page["next_cursor"]
        frame = pd.DataFrame(rows)
        times = frame.filter(regex="_at$").columns
        return frame.assign(**{name: pd.to_datetime(frame[name], format="ISO8601") for name in times})

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _written(frame: pd.DataFrame, settings: dict[str, Any], folder: Path) -> list[Path]:
    """A file for each piece of each wafer, the earlier tests that `read` kept included."""
    source = Source.of(frame, settings_of(**settings)[1])
    rounds: dict[int, list[Wafer]] = {}
    for places in source.wafers:
        for number, place in enumerate(places):
            rounds.setdefault(number, []).append(source.reading.rows(place))
    for number, wafers in rounds.items():
        write_die_table(wafers, folder / f"dies-{number + 1}.parquet")
    return [folder / f"dies-{number + 1}.parquet" for number in rounds]
