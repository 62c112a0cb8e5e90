from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def serve(
    model: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A model to upload, and to activate if it never was active."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
) -> None:
    """Run the HTTP service and the engineers' pages."""
    from waferscreen.runtime.settings import load_settings
    from waferscreen.server.run import run_server

    run_server(load_settings(), model or [], host, port)
