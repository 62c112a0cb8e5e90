"""`waferscreen score`: screen tester files with no server or database."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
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
    read_options,
)
from waferscreen_model.errors import InputError

if TYPE_CHECKING:
    from waferscreen.readers.options import ReadOptions
    from waferscreen.screening.earlier_files import EarlierFiles
    from waferscreen.screening.recipe import Recipe

commands = typer.Typer()

_Paths = dict[str, list[Path]]


@commands.command()
def score(
    files: Files,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A folder that `train` wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The result table: .csv or .parquet.")],
    recipe: Annotated[Path | None, typer.Option(metavar="FILE", help="The product's recipe: .toml or .json.")] = None,
    target_yield: Annotated[
        float | None, typer.Option("--yield", help="The share of healthy dies to pass, in place of the recipe's.")
    ] = None,
    runtime: Annotated[Literal["onnx", "torchscript"], typer.Option(help="What runs the networks.")] = "onnx",
    maps: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write ink maps and pictures here; a notice for a held wafer.")
    ] = None,
    whole_lots: Annotated[
        bool, typer.Option("--close-lots", help="The files hold whole lots, so apply Z-PAT.")
    ] = False,
    explain: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Explain each screened die here, as a line of JSON.")
    ] = None,
    die: Annotated[
        str | None,
        typer.Option(metavar="X,Y|PART", help="Explain this die instead, test by test and with its reconstruction."),
    ] = None,
    after: After = None,
    after_model: Annotated[
        list[str] | None,
        typer.Option(metavar="PRODUCT=DIR", help="An earlier insertion's model, so that its screens count too."),
    ] = None,
    after_recipe: Annotated[
        list[str] | None, typer.Option(metavar="PRODUCT=FILE", help="An earlier insertion's recipe.")
    ] = None,
    column: Columns = None,
    good_bin: GoodBins = None,
    unique_part_ids: UniquePartIds = None,
    decimal: Decimal = None,
    id_pattern: IdPatterns = None,
) -> None:
    """Decide for every die whether it ships, and write the result table."""
    import pyarrow as pa

    from waferscreen.outputs.explanations import die_explanations, screen_explanations, write_lines
    from waferscreen.outputs.map_folder import write_maps
    from waferscreen.outputs.report import report
    from waferscreen.outputs.tables import table_kind, write_table
    from waferscreen.readers.reading import Reading
    from waferscreen.screening.result_table import result_table
    from waferscreen.screening.screen import close_lots
    from waferscreen_model.parallel import in_parallel
    from waferscreen_model.scoring.model import Model

    table_kind(out)
    earlier_paths = by_product(after, "--after")
    _check_outputs([*files, *chain.from_iterable(earlier_paths.values())], out, explain, die)
    choices = _recipe(recipe, target_yield, unique_part_ids)
    loaded = Model.load(model, runtime)
    if advice := loaded.manifest.retraining_advice:
        typer.echo(advice, err=True)
    options = partial(
        _merged, given=read_options(column, good_bin, decimal=decimal, id_patterns=id_pattern), good_bins=good_bin
    )
    models, recipes = by_product(after_model, "--after-model"), by_product(after_recipe, "--after-recipe")
    earlier, joined_with = _earlier(earlier_paths, models, recipes, choices, options), loaded.manifest.options.after
    earlier.check(loaded)
    reading = Reading(files, options(choices))
    wafers = reading.wafers()
    results = list(in_parallel(partial(earlier.screen, loaded), map(reading.history, wafers)))
    if whole_lots:
        results = close_lots(results)
    if explain:
        pairs = zip(earlier.joined(reading.latest(wafers), joined_with), results, strict=True)
        write_lines(explain, die_explanations(loaded, pairs, die) if die else screen_explanations(loaded, pairs))
    write_table(pa.concat_tables(map(result_table, results)), out)
    notes = write_maps(results, maps) if maps else []
    notes += [
        f"Of {name}, only the tester's fails count. For the dies screened there, add --after-model {name}=DIR."
        for name in earlier_paths
        if name not in models
    ]
    typer.echo("\n".join([*report(results), *notes, f"Wrote {out}."]))


def _check_outputs(files: list[Path], out: Path, explain: Path | None, die: str | None) -> None:
    if die and not explain:
        raise InputError("--die needs --explain FILE to write to.")
    taken = {file.resolve() for file in files}
    for path in filter(None, (out, explain)):
        if path.resolve() in taken:
            raise InputError(f"{path} is named twice and would be overwritten; choose another name for the output.")
        taken.add(path.resolve())


def _earlier(
    files: _Paths, models: _Paths, recipes: _Paths, later: "Recipe", options: Callable[["Recipe"], "ReadOptions"]
) -> "EarlierFiles":
    """An insertion with no recipe of its own is read as the later one is."""
    from waferscreen.readers.reading import Reading
    from waferscreen.screening.earlier_files import EarlierFiles, InsertionFiles
    from waferscreen.screening.recipe import Recipe
    from waferscreen_model.scoring.model import Model

    def insertion(name: str) -> InsertionFiles:
        own = _recipe(recipes[name][-1], None, later.unique_part_ids) if name in recipes else None
        plain = Recipe(unique_part_ids=later.unique_part_ids)
        model = Model.load(models[name][-1]) if name in models else None
        return InsertionFiles(Reading(files[name], options(own or later)), own or plain, model)

    if lacking := sorted({*models, *recipes} - set(files)):
        raise InputError(f"There is a model or recipe for {lacking[0]}, but no files; add --after {lacking[0]}=FILE.")
    return EarlierFiles({name: insertion(name) for name in files}, later)


def _recipe(path: Path | None, target_yield: float | None, unique_part_ids: bool | None) -> "Recipe":
    from waferscreen.screening.recipe import Recipe, load_recipe

    recipe = load_recipe(path) if path else Recipe()
    if target_yield is not None and not 0 < target_yield < 1:
        raise InputError(f"--yield takes a share between 0 and 1, such as 0.95, and not {target_yield:g}.")
    given = {"target_yield": target_yield, "unique_part_ids": unique_part_ids}
    return recipe.model_copy(update={name: value for name, value in given.items() if value is not None})


def _merged(recipe: "Recipe", given: "ReadOptions", good_bins: list[int] | None) -> "ReadOptions":
    """The command line's options, over the recipe's."""
    return replace(
        recipe.read_options(),
        decimal=given.decimal,
        columns={**recipe.columns, **given.columns},
        id_patterns={**recipe.id_patterns, **given.id_patterns},
        good_bins=tuple(good_bins or recipe.good_bins),
    )
