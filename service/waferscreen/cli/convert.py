"""`waferscreen convert`."""

from pathlib import Path
from typing import Annotated

import typer

from waferscreen.cli.inputs import Columns, Decimal, Files, GoodBins, IdPatterns, UniquePartIds, read_options
from waferscreen_model.errors import InputError

commands = typer.Typer()


@commands.command()
def convert(
    files: Files,
    out: Annotated[Path, typer.Option(help="The table to write: .csv or .parquet.")],
    column: Columns = None,
    good_bin: GoodBins = None,
    unique_part_ids: UniquePartIds = None,
    decimal: Decimal = None,
    id_pattern: IdPatterns = None,
) -> None:
    """Write the die table, as the product reads it: one row for each die, with retests merged."""
    from waferscreen.outputs.tables import table_kind, write_die_table
    from waferscreen.readers.reading import Reading

    table_kind(out)
    if out.resolve() in [file.resolve() for file in files]:
        raise InputError(f"{out} is also an input; write the table to another file.")
    reading = Reading(files, read_options(column, good_bin, unique_part_ids, decimal, id_pattern))
    wafers = reading.wafers()
    dies, tests = write_die_table(reading.latest(wafers), out)
    typer.echo(f"Wrote {dies:,} dies and {tests:,} tests to {out}.")
    if merged := sum(len(history.log.rows) - len(history.counts) for history in map(reading.history, wafers)):
        typer.echo(
            f"It merged {merged:,} rows as retests or repeats, and leaves out the earlier tests of those dies. "
            "To decide what ships, score the originals."
        )
