"""The recipe as a form. It is made from the recipe's schema, so a new setting needs no change here."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from operator import attrgetter
from typing import Any, Literal

from pydantic_core import to_jsonable_python
from starlette.datastructures import FormData

from waferscreen.screening.recipe import Recipe
from waferscreen_model.errors import InputError

Kind = Literal["value", "choice", "choices", "numbers", "lines", "pairs", "table"]
Texts = Mapping[str, list[str]]
"""What the form's controls hold, by their names."""

_SCHEMA = Recipe.model_json_schema()
_WORDS = {"yes": True, "no": False}


@dataclass(frozen=True, eq=False)
class Setting:
    path: str
    """Such as `limits.pat_sigmas`."""
    schema: Mapping[str, Any]

    @property
    def item(self) -> "Setting":
        """What a list or a mapping holds."""
        own = self.schema
        return Setting(
            self.path, _resolved(own.get("items") or own.get("additionalProperties") or own["prefixItems"][0])
        )

    @property
    def options(self) -> list[str]:
        return list(_WORDS) if self.schema["type"] == "boolean" else list(self.schema.get("enum", ()))

    @property
    def columns(self) -> list["Setting"]:
        return list(_settings(self.item.schema, f"{self.path}."))

    @property
    def kind(self) -> Kind:
        if self.schema["type"] == "object":
            return "pairs"
        if self.schema["type"] != "array":
            return "choice" if self.options else "value"
        kinds: dict[str, Kind] = {"object": "table", "string": "choices" if self.item.options else "lines"}
        return kinds.get(self.item.schema["type"], "numbers")

    @property
    def empty_word(self) -> str:
        """For a list that means one thing if it is empty and another if it is unset."""
        return "none" if self.schema.get("default", ()) is None else ""

    def value_in(self, recipe: Recipe) -> Any:
        return to_jsonable_python(attrgetter(self.path)(recipe))

    def text(self, value: Any) -> str:
        """As a person would type it."""
        if value is None:
            return ""
        match self.kind:
            case "pairs":
                return "\n".join(f"{name} = {self.item.text(one)}" for name, one in value.items())
            case "table":
                return "\n".join(", ".join(map(str, row.values())) for row in value)
            case "lines" | "choices" | "numbers":
                return ("\n" if self.kind == "lines" else ", ").join(map(self.item.text, value)) or self.empty_word
        if isinstance(value, bool):
            return "yes" if value else "no"
        is_bin_code = isinstance(value, int) and self.schema.get("maximum", 256) < 256 and self.path.startswith("maps.")
        return f"0x{value:02X}" if is_bin_code else f"{value:.10g}" if isinstance(value, float) else str(value)

    def texts(self, value: Any) -> dict[str, list[str]]:
        if self.kind == "table":
            return {one.path: [one.text(row[_name(one)]) for row in value] for one in self.columns}
        if self.kind == "choices":
            return {self.path: [option for option in self.item.options if option in value]}
        return {self.path: [self.text(value)]}

    def read(self, texts: Texts) -> Any:
        """The value for the recipe to check. None, for a blank, is the default."""
        if self.kind == "table":
            rows = zip(*(texts[column.path] for column in self.columns), strict=False)
            return [
                {_name(one): one.parse(cell) for one, cell in zip(self.columns, row, strict=True) if cell}
                for row in rows
            ]
        text = "\n".join(texts[self.path])
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        match self.kind:
            case "pairs":
                return dict(map(self._pair, lines))
            case "lines" | "choices":
                return [] if self.empty_word and lines == [self.empty_word] else lines or None
            case "numbers":
                return [self.item.parse(number) for number in re.findall(r"[^\s,;]+", text)] or None
        return self.parse(text) if text else None

    def parse(self, text: str) -> Any:
        if self.schema["type"] == "integer" and re.fullmatch(r"0[xX][0-9a-fA-F]{1,8}", text):
            return int(text, 16)
        if self.schema["type"] == "number" and re.fullmatch(r"\d+(\.\d+)? ?%", text):
            return float(f"{text.rstrip('% ')}e-2")
        return _WORDS.get(text, text) if self.schema["type"] == "boolean" else text

    def _pair(self, line: str) -> tuple[str, Any]:
        name, equals, value = line.partition(" = " if " = " in line else "=")
        if not (name.strip() and equals and value.strip()):
            raise InputError(f"Write each line of `{self.path}` as `name = value`; {line[:60]!r} is not.")
        return name.strip(), self.item.parse(value.strip())


def _resolved(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Without its reference, and without the choice of null."""
    inner = _SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    first = _resolved(schema["anyOf"][0]) if "anyOf" in schema else {}
    return {**inner, **first, **schema}


def _settings(schema: Mapping[str, Any], prefix: str = "") -> Iterator[Setting]:
    for name, own in schema["properties"].items():
        own = _resolved(own)
        yield from _settings(own, f"{prefix}{name}.") if "properties" in own else [Setting(prefix + name, own)]


def _name(setting: Setting) -> str:
    return setting.path.rpartition(".")[2]


SETTINGS = list(_settings(_SCHEMA))


def sections() -> dict[str, list[Setting]]:
    groups: dict[str, list[Setting]] = {}
    for setting in SETTINGS:
        groups.setdefault(setting.path.rpartition(".")[0], []).append(setting)
    return groups


def texts_of(recipe: Recipe) -> Texts:
    return {name: texts for one in SETTINGS for name, texts in one.texts(one.value_in(recipe)).items()}


def texts_in(form: FormData) -> Texts:
    """A row of a table counts only if it has what a row needs, so clearing that removes it."""
    texts = {
        name: [str(one).replace("\r\n", "\n").strip() for one in form.getlist(name)] for name in texts_of(Recipe())
    }
    for table in (setting for setting in SETTINGS if setting.kind == "table"):
        needed = [texts[column.path] for column in table.columns if "default" not in column.schema]
        kept = list(map(any, zip(*needed, strict=False)))
        texts |= {column.path: list(compress(texts[column.path], kept)) for column in table.columns}
    return texts


def changes_made(shown: Recipe, texts: Texts) -> dict[str, Any]:
    """A merge patch of only the settings that were edited, so that it undoes nobody else's change."""
    changes: dict[str, Any] = {}
    for setting in SETTINGS:
        before = setting.value_in(shown)
        if all(texts[name] == old for name, old in setting.texts(before).items()):
            continue
        *groups, name = setting.path.split(".")
        value = setting.read(texts)
        place = reduce(lambda values, group: values.setdefault(group, {}), groups, changes)
        place[name] = dict.fromkeys(before) | value if setting.kind == "pairs" else value
    return changes


def differences(before: Recipe, after: Recipe) -> list[tuple[str, str, str]]:
    """Each setting that changed, with its old and its new value."""
    both = ((one.path, one.text(one.value_in(before)), one.text(one.value_in(after))) for one in SETTINGS)
    return [(path, old, new) for path, old, new in both if old != new]
