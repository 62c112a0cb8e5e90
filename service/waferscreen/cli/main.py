"""The entry point: gathers the commands and turns errors into one message."""

import importlib
import pkgutil
import sys
from collections.abc import Callable

import typer

from waferscreen import cli
from waferscreen.cli.process import prepare_process
from waferscreen_model.errors import WaferscreenError


def build_app(before_command: Callable[[], None] | None = None) -> typer.Typer:
    app = typer.Typer(
        help="Screen out dies that pass every test but are unlike healthy silicon.",
        callback=before_command,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(cli.__path__, f"{cli.__name__}."):
        if commands := getattr(importlib.import_module(module.name), "commands", None):
            app.add_typer(commands)
    return app


def main() -> None:
    try:
        build_app(prepare_process)(prog_name="waferscreen")
    except (WaferscreenError, OSError) as error:
        sys.exit(f"waferscreen: {error}")
