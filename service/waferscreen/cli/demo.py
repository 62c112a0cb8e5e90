from pathlib import Path
from typing import Annotated

import typer

from waferscreen.errors import train_extra

commands = typer.Typer()


@commands.command()
def demo(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Keep the model, lots and database here for next time.")
    ] = None,
) -> None:
    """Train on simulated wafers, screen some lots and serve the pages. It ignores every WAFERSCREEN_ setting."""
    with train_extra():
        from waferscreen.server.demo import run_demo

    run_demo(host, port, folder)
