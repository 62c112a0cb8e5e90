import typer

commands = typer.Typer()


@commands.command()
def migrate() -> None:
    """Bring the database to the current schema. Every command that opens it does so too."""
    from waferscreen.cli.local import local_service

    with local_service():
        typer.echo("The schema is up to date.")
