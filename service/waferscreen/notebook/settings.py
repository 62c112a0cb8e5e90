"""Turns the keywords of a call into a recipe, and into options for reading."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from waferscreen.readers.options import DecimalMark, ReadOptions
from waferscreen.screening.recipe import Recipe, checked_recipe, load_recipe
from waferscreen_model.errors import InputError

FilePath = str | PathLike[str]


def settings_of(
    recipe: FilePath | Mapping[str, Any] | None = None, decimal: DecimalMark | None = None, **settings: Any
) -> tuple[Recipe, ReadOptions]:
    """`settings` are a recipe's, and replace those of `recipe`."""
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal takes . or , and not {decimal!r}.")
    if isinstance(recipe, str | PathLike):
        recipe = load_recipe(Path(recipe)).model_dump()
    chosen = checked_recipe({**(recipe or {}), **settings}, "The recipe")
    return chosen, replace(chosen.read_options(), decimal=decimal)
