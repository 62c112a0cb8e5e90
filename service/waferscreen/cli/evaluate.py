"""`waferscreen evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waferscreen.cli.inputs import (
    After,
    Columns,
    Decimal,
    Files,
    GoodBins,
    IdPatterns,
    UniquePartIds,
    by_product,
    read_joined,
    read_options,
)
from waferscreen.cli.train import Failures, Seed, read_failures
from waferscreen.errors import train_extra
from waferscreen_model.errors import InputError

if TYPE_CHECKING:
    from waferscreen_model.evaluation.assessment import Assessment

commands = typer.Typer()


@commands.command()
def evaluate(
    files: Files,
    model: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder.")],
    failures: Failures = None,
    plant: Annotated[bool, typer.Option("--plant", help="Plant defects in copies of the dies instead.")] = False,
    yields: Annotated[
        list[float] | None, typer.Option("--yield", help="A yield to compare the screens at. Repeatable.")
    ] = None,
    die_cost: Annotated[float | None, typer.Option(help="What a screened die costs.")] = None,
    escape_cost: Annotated[float | None, typer.Option(help="What a defective die that ships costs.")] = None,
    defect_ppm: Annotated[float | None, typer.Option(help="Defects in a million tester-passed dies.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML report.")] = Path("evaluation.html"),
    after: After = None,
    seed: Seed = 42,
    column: Columns = None,
    good_bin: GoodBins = None,
    unique_part_ids: UniquePartIds = None,
    decimal: Decimal = None,
    id_pattern: IdPatterns = None,
) -> None:
    """Measure a model beside PAT and NNR. Without --failures or --plant, tester fails stand in for escapes."""
    if out.suffix.lower() != ".html":
        raise InputError(f"The report is a web page: --out must end in .html, and {out.name} does not.")
    with train_extra():
        from waferscreen.outputs.files import replacing
        from waferscreen_model.evaluation.assessment import EvaluationOptions, assess
        from waferscreen_model.evaluation.cost import Stakes
        from waferscreen_model.evaluation.report import evaluation_report
        from waferscreen_model.scoring.model import Model

    stakes = Stakes.given(die_cost, escape_cost, defect_ppm)
    confirmed = read_failures(failures, column) if failures else None
    options = EvaluationOptions(confirmed, plant, tuple(yields or ()), stakes, seed, progress=True)
    loaded = Model.load(model)
    reading = read_options(column, good_bin, unique_part_ids, decimal, id_pattern)
    with train_extra():
        assessment = assess(loaded, read_joined(files, by_product(after, "--after"), reading, loaded), options)
    with replacing(out) as stream:
        stream.write(evaluation_report(assessment))
    _print(assessment)
    bad = assessment.trial.defective
    typer.echo(f"{bad.sum():,} defective and {(~bad).sum():,} healthy dies; 95% intervals. See {out}.")


def _print(assessment: "Assessment") -> None:
    width = max(36, 2 + max(map(len, assessment.figures)))
    for name, figure in assessment.figures.items():
        typer.echo(f"{name:<{width}}{figure.value:.3f}  ({figure.low:.3f} to {figure.high:.3f})")
    for target in dict.fromkeys(one.target_yield for one in assessment.comparisons):
        recalls = (
            f"{one.screen} {one.recall.value:.3f}" for one in assessment.comparisons if one.target_yield == target
        )
        typer.echo(f"At {100 * target:g}% yield, recall: {', '.join(recalls)}")
    if assessment.costs:
        typer.echo(assessment.costs.advice)
