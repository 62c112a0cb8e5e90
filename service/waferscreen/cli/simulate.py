"""`waferscreen simulate`."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from waferscreen_model.errors import InputError

commands = typer.Typer()


@commands.command()
def simulate(folder: Annotated[Path, typer.Argument(help="A new or empty folder.")]) -> None:
    """Write the files of a simulated product, to try the other commands on."""
    import pyarrow as pa

    from waferscreen.outputs.tables import write_die_table, write_table
    from waferscreen_model.simulate.examples import demo_lots, healthy_wafers, simulated_product

    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files. Name a new or empty folder.")
    history, incoming = folder / "history", folder / "incoming"
    history.mkdir(parents=True)
    incoming.mkdir()
    fab = simulated_product()
    for lot_key, wafers in groupby(healthy_wafers(fab), lambda wafer: wafer.lot_key):
        write_die_table(list(wafers), history / f"{lot_key}.parquet")
    lots = [example.lot for example in demo_lots(fab) if not example.before]
    for lot in lots:
        write_die_table(lot.wafers, incoming / f"{lot.wafers[0].lot_key}.parquet")
    defects = pa.Table.from_pylist([asdict(defect) for lot in lots for defect in lot.defects])
    write_table(defects.drop_columns("row"), folder / "defects.csv")
    typer.echo(f"Wrote healthy lots to {history} and {len(lots)} new lots to {incoming}.")
    typer.echo(f"{folder / 'defects.csv'} lists the {len(defects)} defects that were planted in the new lots.")
