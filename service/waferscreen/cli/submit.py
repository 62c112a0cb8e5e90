"""`waferscreen submit` and `waferscreen watch`."""

import hashlib
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waferscreen.cli.inputs import Files
from waferscreen_model.errors import InputError

if TYPE_CHECKING:
    from waferscreen.client.watcher import Timing, Watcher

commands = typer.Typer()

_LOCAL_SERVICE = "http://127.0.0.1:8000"
_REFUSED = "_refused"
_DRAFT_SUFFIXES = (".tmp", ".part", ".partial", ".filepart")

Url = Annotated[str, typer.Option(envvar="WAFERSCREEN_URL", help="The service's address.")]
Key = Annotated[
    str,
    typer.Option(
        envvar=["WAFERSCREEN_KEY", "WAFERSCREEN_ADMIN_KEY"], help="A key that may submit. Prefer the variable."
    ),
]
ProductName = Annotated[
    str | None, typer.Option("--product", help="Send every file to this product, not by its part type and insertion.")
]
Routes = Annotated[
    list[str] | None,
    typer.Option("--route", metavar="PART_TYPE[:INSERTION]=PRODUCT", help="Where such files go. May be repeated."),
]
OutboxFolder = Annotated[
    Path, typer.Option(help=f"Gets each product's maps, and copies of refused files in {_REFUSED}.")
]
Settle = Annotated[float, typer.Option(min=0, help="Seconds that a file must lie unchanged before it is read.")]


@commands.command()
def submit(
    files: Files,
    url: Url = _LOCAL_SERVICE,
    key: Key = "",
    product: ProductName = None,
    route: Routes = None,
    outbox: OutboxFolder = Path("outbox"),
    settle: Settle = 1,
    patience: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for the service, or for the end of a file.")
    ] = 120,
) -> None:
    """Send tester files to a service, and write their maps to the outbox."""
    from waferscreen.client.watcher import Timing
    from waferscreen.readers.reading import list_uploads

    paths = [upload.path.resolve() for upload in list_uploads(files)]
    with _watcher(url, key, product, route, outbox, Timing(settle, patience)) as watcher:
        refused = watcher.submit(paths)
    if refused:
        raise InputError(f"{len(refused)} of {len(paths)} files were refused; see {outbox / _REFUSED}.")


@commands.command()
def watch(
    folder: Annotated[Path, typer.Argument(help="Where the testers write. Nothing in it is changed.")],
    url: Url = _LOCAL_SERVICE,
    key: Key = "",
    product: ProductName = None,
    route: Routes = None,
    outbox: OutboxFolder = Path("outbox"),
    pattern: Annotated[str, typer.Option(help="Only files whose names match, such as '*.stdf*'.")] = "*",
    settle: Settle = 10,
    patience: Annotated[float, typer.Option(min=0, help="Seconds to wait for the end of a file.")] = 3600,
    interval: Annotated[float, typer.Option(min=0.05, help="Seconds between looks at the folder and the service.")] = 2,
) -> None:
    """Send each file that appears in a folder, and keep the outbox in step with every revision, hold and release."""
    from waferscreen.client.watcher import Timing
    from waferscreen.readers.reading import files_in

    folder, outbox = folder.resolve(), outbox.resolve()
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder.")
    if folder.is_relative_to(outbox):
        raise InputError(f"{folder} is in the outbox; give --outbox a folder of its own.")

    def tester_files() -> list[Path]:
        named = (
            path for path in files_in(folder) if path.match(pattern) and path.suffix.lower() not in _DRAFT_SUFFIXES
        )
        return [path for path in named if not path.is_relative_to(outbox)]

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    timing = Timing(settle, patience, interval)
    with suppress(KeyboardInterrupt), _watcher(url, key, product, route, outbox, timing) as watcher:
        typer.echo(f"Watching {folder}; maps go to {outbox}.")
        watcher.watch(tester_files)


@contextmanager
def _watcher(
    url: str, key: str, product: str | None, routes: list[str] | None, outbox: Path, timing: "Timing"
) -> Iterator["Watcher"]:
    from waferscreen.client.connection import Connection, open_http
    from waferscreen.client.ledger import open_ledger
    from waferscreen.client.outbox import Outbox
    from waferscreen.client.routing import Route
    from waferscreen.client.sender import Sender
    from waferscreen.client.watcher import Watcher

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", stream=sys.stdout)
    logging.getLogger("waferscreen.client").setLevel(logging.INFO)
    parsed = [Route.parse(route) for route in routes or []]
    # Wafers are numbered by their service, so each service has a ledger of its own.
    ledger_path = outbox / f".ledger-{hashlib.sha256(url.rstrip('/').encode()).hexdigest()[:12]}.sqlite"
    with open_http(url, key) as http, open_ledger(ledger_path) as ledger:
        connection = Connection(http)
        sender = Sender(connection, ledger, outbox / _REFUSED, product, parsed)
        yield Watcher(sender, Outbox(outbox, connection, ledger), timing)
