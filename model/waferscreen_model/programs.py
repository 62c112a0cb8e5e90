"""Groups tests into the test programs of the flow, and by the pin or block that they measure."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from waferscreen_model.errors import InputError

_FALLBACK_TESTS = 16
_LAST_WORD = re.compile(r"[_\W](?=[^_\W]+\W*$)")
_NUMBERED = re.compile(r"(\d+):(.*)", re.DOTALL)


def compile_pattern(pattern: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{option} {pattern!r} is not a regular expression: {error}.") from error


def program_names(tests: Sequence[str], pattern: str | None = None, by_series: bool = False) -> tuple[str, ...]:
    """Each test's program: what `pattern` (or its first group) matches, else the first guess that groups well.

    `by_series` first tries the part of each name that its family leaves.
    """
    if pattern is not None:
        regex = compile_pattern(pattern, "--programs")
        matches = (regex.search(test) for test in tests)
        return tuple((match and match[min(regex.groups, 1)]) or "other" for match in matches)
    for guess in chain([[part[0] for part in _split(tests)]] * by_series, _guesses(tests)):
        sizes = Counter(guess)
        if 1 < len(sizes) <= len(tests) / 4 and max(sizes.values()) <= 0.8 * len(tests):
            return tuple(guess)
    starts = (index - index % _FALLBACK_TESTS for index in range(len(tests)))
    return tuple(f"{tests[start]} to {tests[min(start + _FALLBACK_TESTS, len(tests)) - 1]}" for start in starts)


def family_names(tests: Sequence[str]) -> tuple[str, ...]:
    """The pin or block of each test: the last word of its name, as in `2000:leak:SDA` or `vmin_scan_3`.

    A bare number is of the same thing only in series of the same length: block 3 of 12 is not pin 3 of 40.
    """
    parts = _split(tests)
    series = Counter(part[0] for part in parts)
    return tuple(f"{part[-1]} of {series[part[0]]}" if part[-1].isdigit() else part[-1].casefold() for part in parts)


def _split(tests: Sequence[str]) -> list[list[str]]:
    """Each name, without its test number, into its series and its last word."""
    return [_LAST_WORD.split(re.sub(r"^\d+:", "", test), maxsplit=1) for test in tests]


def _guesses(tests: Sequence[str]) -> Iterator[list[str]]:
    numbered = [match for test in tests if (match := _NUMBERED.match(test))]
    names = [match[2] for match in numbered] if len(numbered) == len(tests) else tests
    words = [re.split(r"[_\W]", name.strip("_ "), maxsplit=1)[0] or name for name in names]
    yield [name.partition("__")[0] for name in names]
    if len(numbered) == len(tests):
        for digits in (2, 3, 4):
            first_word: dict[str, str] = {}
            blocks = (match[1][:-digits] + "x" * digits for match in numbered)
            yield [f"{block} {first_word.setdefault(block, word)}" for block, word in zip(blocks, words, strict=True)]
    yield words
    yield [word.rstrip("0123456789") or word for word in words]
