"""`waferscreen evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from waferscreen.cli.inputs import Columns, Decimal, Files, GoodBins, UniquePartIds, read_options
from waferscreen.cli.train import Failures, Seed, read_failures, train_extra
from waferscreen_model.errors import InputError

commands = typer.Typer()


@commands.command()
def evaluate(
    files: Files,
    model: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder.")],
    failures: Failures = None,
    plant: Annotated[bool, typer.Option("--plant", help="Plant defects in copies of the dies instead.")] = False,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML report.")] = Path("evaluation.html"),
    seed: Seed = 42,
    column: Columns = None,
    good_bin: GoodBins = None,
    unique_part_ids: UniquePartIds = False,
    decimal: Decimal = None,
) -> None:
    """Measure a model on lots that it was not trained on."""
    from waferscreen.readers.reading import read

    if plant == (failures is not None):
        raise InputError("Give either --failures FILE or --plant.")
    if out.suffix.lower() != ".html":
        raise InputError(f"The report is a web page: --out must end in .html, and {out.name} does not.")
    with train_extra():
        from waferscreen.outputs.files import replacing
        from waferscreen_model.evaluation.assessment import against_failures, against_planted, evaluation_report
        from waferscreen_model.scoring.model import Model

    loaded, wafers = Model.load(model), read(files, read_options(column, good_bin, unique_part_ids, decimal))
    if failures is None:
        assessment = against_planted(loaded, wafers, seed)
    else:
        assessment = against_failures(loaded, wafers, read_failures(failures, column), seed)
    with replacing(out) as stream:
        stream.write(evaluation_report(loaded, assessment))
    for name, figure in assessment.figures.items():
        typer.echo(f"{name:<36}{figure.value:.3f}  ({figure.low:.3f} to {figure.high:.3f})")
    defects = int((assessment.kinds != "").sum())
    typer.echo(f"{defects:,} defective and {len(assessment.kinds) - defects:,} healthy dies; 95% intervals. See {out}.")
