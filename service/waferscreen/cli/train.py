"""`waferscreen train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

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
from waferscreen.errors import train_extra

if TYPE_CHECKING:
    from waferscreen_model.bundle.manifest import Manifest
    from waferscreen_model.confirmed import DieId

commands = typer.Typer()

Failures = Annotated[Path | None, typer.Option(metavar="FILE", help="Confirmed bad dies, by their id columns.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1)]


def _regex(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="REGEX", help=text)
    return option


@commands.command()
def train(
    files: Files,
    product: Annotated[str, typer.Option(help="One device at one test insertion.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder.")],
    preset: Annotated[Literal["default", "paper"], typer.Option(help="`paper` is the published recipe.")] = "default",
    target_yield: Annotated[float, typer.Option("--yield", help="The share of healthy dies to pass.")] = 0.95,
    only: Annotated[str | None, _regex("Use only tests whose names match.")] = None,
    exclude: Annotated[str | None, _regex("Leave out tests whose names match.")] = None,
    keep: Annotated[str | None, _regex("Bring back tests that were left out automatically.")] = None,
    programs: Annotated[str | None, _regex("The part of a test's name that names its test group.")] = None,
    contact: Annotated[str | None, _regex("The contact tests, which count for less; `none` for no test.")] = None,
    failures: Failures = None,
    after: After = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    seed: Seed = 42,
    column: Columns = None,
    good_bin: GoodBins = None,
    unique_part_ids: UniquePartIds = False,
    decimal: Decimal = None,
    id_pattern: IdPatterns = None,
) -> None:
    """Learn healthy silicon from tester-passed dies and write a model."""
    with train_extra():
        from waferscreen_model.bundle.manifest import ChoiceOfTests
        from waferscreen_model.training import trainer

    earlier = by_product(after, "--after")
    wafers = read_joined(files, earlier, read_options(column, good_bin, unique_part_ids, decimal, id_pattern))
    tests = ChoiceOfTests(
        only=only, exclude=exclude, keep=keep, programs=programs, contact=contact, after=tuple(earlier)
    )
    confirmed = read_failures(failures, column) if failures else ()
    options = trainer.TrainingOptions(
        product, preset, target_yield, seed, tests, device, progress=True, failures=confirmed
    )
    describe(trainer.train(wafers, out, options), out)


def read_failures(path: Path, columns: list[str] | None) -> tuple["DieId", ...]:
    from waferscreen.readers.die_lists import die_ids, read_die_list
    from waferscreen.readers.reading import list_uploads

    return die_ids(read_die_list(list_uploads([path]), read_options(columns)))


def describe(manifest: "Manifest", out: Path) -> None:
    calibration = manifest.calibration
    typer.echo(
        f"Model {manifest.version} of {manifest.product}: {len(manifest.tests):,} tests "
        f"({len(manifest.left_out):,} left out), {manifest.training_dies:,} dies.\n"
        f"Threshold {calibration.threshold:.3f} for a yield of {manifest.target_yield:.1%} (90% interval for a new lot "
        f"{calibration.yield_low:.1%} to {calibration.yield_high:.1%}), holding out {calibration.held_out}."
    )
    if contact := manifest.contact_tests:
        typer.echo(f"{len(contact):,} contact tests, such as {contact[0]}, count for less; --contact overrides that.")
    for warning in manifest.warnings:
        typer.echo(f"Warning: {warning}")
    if manifest.failures:
        typer.echo(f"Confirmed failures: {manifest.failures.note}")
    typer.echo(f"Written to {out}; the report is {out / 'report.html'}.")
