"""The options of every command that reads tester files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waferscreen.readers.options import ReadOptions
from waferscreen_model.errors import InputError

if TYPE_CHECKING:
    from waferscreen_model.scoring.model import Model
    from waferscreen_model.wafer import Wafer

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="STDF, CSV, JSON, Parquet, Arrow or xlsx files, plain or compressed, or folders of them.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=ROLE",
        help="What a column holds, such as Disc=wf_key, Operator=ignore or X=test. May be repeated.",
    ),
]
GoodBins = Annotated[
    list[int] | None,
    typer.Option("--good-bin", help="A bin that passes, for dies with no verdict. May be repeated.  [default: 1]"),
]
UniquePartIds = Annotated[
    bool | None,
    typer.Option(
        "--unique-part-ids/--no-unique-part-ids", help="Whether a part id names one part, so that its retests merge."
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option("--decimal", metavar="MARK", help="The decimal mark, . or , where a file leaves it unclear."),
]
IdPatterns = Annotated[
    list[str] | None,
    typer.Option(
        "--id-pattern",
        metavar="SOURCE=REGEX",
        help="Find (?P<lot>...) and (?P<wafer>...) in the name of the lot, wafer or file. May be repeated.",
    ),
]
After = Annotated[
    list[str] | None,
    typer.Option(metavar="PRODUCT=FILE", help="The same dies' results at an earlier insertion. May be repeated."),
]


def by_product(given: list[str] | None, option: str) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {}
    for text in given or []:
        product, _, path = text.partition("=")
        if not (product.strip() and path) or "/" in product:
            raise InputError(f"{option} takes a product's name and a path, such as cold=lots/cold, and not {text!r}.")
        # A shell does not expand ~ after the equals sign.
        paths.setdefault(product.strip(), []).append(Path(path).expanduser())
    return paths


def read_joined(
    files: list[Path], after: dict[str, list[Path]], options: ReadOptions, model: "Model | None" = None
) -> Sequence["Wafer"]:
    """The wafers, each beside its results at the earlier insertions: all of them, or those that `model` reads."""
    from waferscreen.readers.reading import Reading, read
    from waferscreen.screening.earlier_files import EarlierFiles
    from waferscreen.screening.recipe import Recipe

    readings = {name: Reading(paths, options) for name, paths in after.items()}
    earlier = EarlierFiles.without_recipes(readings, Recipe(unique_part_ids=options.unique_part_ids), {})
    if model:
        earlier.check(model)
    needed = model.manifest.options.after if model else list(after)
    return earlier.joined(read(files, options), needed, strictly=True)


def read_options(
    columns: list[str] | None = None,
    good_bins: list[int] | None = None,
    unique_part_ids: bool | None = None,
    decimal: str | None = None,
    id_patterns: list[str] | None = None,
) -> ReadOptions:
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {decimal!r}.")
    if unclear := [column for column in columns or [] if "=" not in column]:
        raise InputError(f"--column takes NAME=ROLE, such as Disc=wf_key, and not {unclear[0]!r}.")
    if unclear := [pattern for pattern in id_patterns or [] if "=" not in pattern]:
        raise InputError(f"--id-pattern takes SOURCE=REGEX, such as lot=(?P<lot>[^_]+), and not {unclear[0]!r}.")
    return ReadOptions(
        id_patterns=dict(pattern.split("=", 1) for pattern in id_patterns or []),
        columns={name.strip(): role.strip() for name, role in (column.rsplit("=", 1) for column in columns or [])},
        good_bins=tuple(good_bins or ReadOptions.good_bins),
        unique_part_ids=unique_part_ids,
        decimal=None if decimal is None else "," if decimal == "," else ".",
    )
