"""From a column of any type to ids, verdicts or measurements, or to an error that names the cell."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from waferscreen.readers.dies import tidy_name
from waferscreen.readers.options import DecimalMark
from waferscreen.readers.tables.columns import MAPPING_HINT, NAMES_BOTH_VERDICTS, NAMES_FAILS, plain
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import ABSENT, Doubles, Indices, Ints, Texts

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
BLANKS = (
    "",
    "-",
    "--",
    "NA",
    "N/A",
    "na",
    "n/a",
    "NaN",
    "nan",
    "NAN",
    "null",
    "NULL",
    "None",
    "\\N",
    *_SPREADSHEET_ERRORS,
)
NUMBER = r"(?i)^[-+]?((\d+[.]?\d*|[.]\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
ANY_NUMBER = NUMBER.replace("[.]", "[.,]")
PASS_WORDS = {"pass", "passed", "p", "good", "ok", "go", "g"}
FAIL_WORDS = {"fail", "failed", "f", "bad", "ng", "nogo", "no-go", "no go", "reject"}
_YES_OR_NO = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "no", "n"), False)
_DIGITS = {"1": True, "0": False, "1.0": True, "0.0": False}
VERDICT_WORDS = dict.fromkeys(PASS_WORDS, True) | dict.fromkeys(FAIL_WORDS, False) | _YES_OR_NO
# By decimal mark: a number with grouped digits that cannot be read with the other mark, and any with grouped digits.
_GROUPS = r"^[-+]?[1-9]\d{{0,2}}(([{0}'\pZ]\d{{3}})+[{1}]\d*|([{0}]\d{{3}}){{{2},}}|(['\pZ]\d{{3}})+)$"
_SURELY_GROUPED = {".": _GROUPS.format(",", ".", 2), ",": _GROUPS.format(".", ",", 2)}
_GROUPED = {".": _GROUPS.format(",", ".", 1), ",": _GROUPS.format(".", ",", 1)}

# A number in a form that is not read: with a unit, unclear groups of digits, brackets or another minus sign.
_NEARLY_A_NUMBER = (
    r"^[^\pL\pN]{0,2}(\pN{1,3}([.,'\pZ]\pN{3})+|\pN+)(([.,]\pN+)([eE][-+]?\d+)?\pZ?\PN{0,4}|\pZ\PN{1,4}|[-)%]?)$"
)
_SHARE_OF_NUMBERS_IN_A_TEST = 0.2
# Where a spreadsheet would start a cell: some split at semicolons and tabs even inside quotes.
_CELL_START, _FORMULA = r"(^|[;\t\r\n])", r"('* *[-=+@])"


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run. `unescape_formula` undoes it."""
    return pc.replace_substring_regex(texts, _CELL_START + _FORMULA, r"\1'\2")


def unescape_formula(text: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1\2", text) if "'" in text else text


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind) or types.is_null(kind))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def stored_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: pa.ChunkedArray
    place: Callable[[int], str]
    """How a message names a row."""
    escaped: bool = False
    """Whether text may carry the apostrophes of `escape_formulas`."""

    def refuse(self, row: int, problem: str) -> NoReturn:
        value = self.cells[row].as_py()
        shown = "an empty cell" if value in (None, "") else repr(str(value)[:60])
        raise InputError(f"{self.place(row)}, column {self.name!r}: {shown} {problem}.")

    @cached_property
    def distinct(self) -> tuple[pa.Array, Indices]:
        """The different cells as trimmed text, and which of them each row has."""
        cells = self.cells.combine_chunks()
        if pa.types.is_nested(stored_type(cells.type)):
            raise InputError(f"column {self.name!r} holds {cells.type}, not single values; {MAPPING_HINT}.")
        if pa.types.is_floating(cells.type):  # ids that have been through a float column, such as 7.0
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        coded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
        texts = pc.utf8_trim_whitespace(coded.dictionary.cast(pa.large_string())).fill_null("")
        codes = coded.indices.cast(pa.int32()).fill_null(len(texts)).to_numpy()
        return pa.concat_arrays([texts, pa.array([""], pa.large_string())]), codes

    def parsed(self, parse: Callable[[str], Any], dtype: DTypeLike, problem: str) -> NDArray[Any]:
        """Apply `parse`, which raises ValueError, once to each different cell."""
        texts, codes = self.distinct
        values: NDArray[Any] = np.zeros(len(texts), dtype=dtype)
        used = np.bincount(codes, minlength=len(texts)) > 0
        for code, text in zip(np.flatnonzero(used).tolist(), texts.filter(used).to_pylist(), strict=True):
            try:
                values[code] = parse(text)
            except (ValueError, OverflowError):
                self.refuse(int(np.argmax(codes == code)), problem)
        return values[codes]

    def texts(self) -> Texts:
        names, codes = self.coded()
        return np.asarray(names[codes])

    def coded(self) -> tuple[Texts, Indices]:
        """The different names in the column, and which of them each row has."""
        texts, codes = self.distinct
        unfit = _mask(pc.or_(pc.greater(pc.binary_length(texts), 1000), pc.match_substring(texts, "\0")))[codes]
        if unfit.any():
            self.refuse(int(np.argmax(unfit)), "is not an id: it is over 1,000 bytes long or holds a NUL")
        names = texts.to_numpy(zero_copy_only=False)
        for code in np.flatnonzero(_mask(pc.match_substring_regex(texts, "[^ -&(-~]"))):  # all but plain ASCII
            names[code] = tidy_name(unescape_formula(names[code]) if self.escaped else names[code])
        tidy = pa.array(names, pa.large_string()).dictionary_encode()  # tidying can make two names one
        return names[np.unique(tidy.indices, return_index=True)[1]], tidy.indices.to_numpy()[codes]

    def integers(self) -> Ints:
        return self.parsed(_integer, np.int32, f"is not a whole number; correct it, or {MAPPING_HINT}")

    def verdicts(self) -> NDArray[np.int8]:
        """1 for yes, 0 for no and -1 for a blank."""
        # Under a heading such as Pass/Fail, testers disagree on whether 1 is the pass.
        words = VERDICT_WORDS | ({} if NAMES_BOTH_VERDICTS.fullmatch(plain(self.name)) else _DIGITS)
        if NAMES_FAILS.fullmatch(plain(self.name)):
            words |= {word: not yes for word, yes in (_YES_OR_NO | _DIGITS).items()}
            del words["f"]  # false, or fail

        def verdict(text: str) -> int:
            if text.casefold() not in words and text not in BLANKS:
                raise ValueError(text)
            return words.get(text.casefold(), -1)

        return self.parsed(verdict, np.int8, f"is not a clear verdict; write pass or fail, or {MAPPING_HINT}")

    def numbers(self, decimal: DecimalMark, required: bool = False) -> Doubles | None:
        """The measurements, NaN for a blank; None for a column of words, unless numbers are `required`."""
        if is_numeric(stored_type(self.cells.type)):
            return np.asarray(self.cells.cast(pa.float64(), safe=False).to_numpy())
        if decimal == ".":
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                filled = pc.if_else(pc.equal(self.cells, ""), None, self.cells)
                return np.asarray(filled.cast(pa.float64()).to_numpy())
        texts, codes = self.distinct
        if _any(texts, _SURELY_GROUPED[decimal]):
            digits = pc.replace_substring_regex(texts, rf"[^-+\d{decimal}]", "")
            texts = pc.if_else(pc.match_substring_regex(texts, _GROUPED[decimal]), digits, texts)
        blank = _mask(pc.is_in(texts, pa.array(BLANKS, texts.type)))
        number = pc.match_substring_regex(texts, NUMBER.replace("[.]", f"[{decimal}]"))
        if not (wrong := ~(blank | _mask(number))[codes]).any():
            values = pc.replace_substring(pc.if_else(number, texts, None), ",", ".").cast(pa.float64())
            return np.asarray(values.to_numpy(zero_copy_only=False)[codes])
        nearly = _mask(pc.match_substring_regex(texts, f"{_NEARLY_A_NUMBER}|{ANY_NUMBER}")) & ~blank
        if required or nearly[codes].sum() >= _SHARE_OF_NUMBERS_IN_A_TEST * (~blank[codes]).sum():
            example = f"-1234{decimal}5"
            self.refuse(
                int(np.argmax(wrong)), f"is not a plain number such as {example}; correct it, or {MAPPING_HINT}"
            )
        return None


def decimal_mark(columns: Iterable[pa.Array]) -> DecimalMark | None:
    """The mark that the numbers among these texts use. None where every comma could also set off thousands."""
    unclear = decisive = False
    for texts in columns:
        numbers = texts.filter(pc.match_substring_regex(texts, ANY_NUMBER))
        marked = texts.filter(pc.match_substring_regex(texts, r"\D\d{3}[.,]"))
        grouped = {mark for mark in ".," if len(marked) and _any(marked, _SURELY_GROUPED[mark])}
        if "." in grouped or _any(numbers, r"[.](\d{0,2}|\d{4,})$|^-?0[.]|[.].*[eE]"):
            return "."
        commas = numbers.filter(pc.match_substring(numbers, ","))
        thousands = _mask(pc.match_substring_regex(commas, r"^[-+]?[1-9]\d{0,2},\d{3}$"))
        unclear, decisive = unclear or bool(thousands.any()), decisive or bool(grouped) or not thousands.all()
    return "," if decisive else None if unclear else "."


def _any(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _mask(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


def _integer(text: str) -> int:
    if text in BLANKS:
        return ABSENT
    value = float(text.removesuffix(",0").removesuffix(",00"))
    if value != math.floor(value) or abs(value) >= -ABSENT or "_" in text:
        raise ValueError(text)
    return int(value)
