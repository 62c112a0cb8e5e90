"""What each column of a table holds, going by its name."""

import re
from bisect import insort
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from waferscreen.readers.dies import check_names
from waferscreen_model.errors import InputError

_Claims = dict[str, list[tuple[int, int]]]
"""By role: the rank and position of each column that could hold it."""

_ID = "(id|no|nr|num|number)"
_PLACE = "(die|chip|map|wafer|prober?|coord|coordinate|cord?|pos|position|loc|location|index|idx|add?r|address|no|num)"
_OF_DIE = "(dut|part|die|chip|device|final|overall|is)"
_BOTH_VERDICTS = "passfail(flag)?|pf(flag)?|go?no?(go?)?|okng"
_FAILED = f"{_OF_DIE}?(fail|failed|reject|rejected)(flag|fg)?"
# Spelled as `plain` leaves them. Durations such as `test_time` are left out: they are not dates.
_DIE_NAMES = {
    "lot_key": f"lot({_ID}|name|key)?",
    "wf_key": f"(wafer|wfr?)({_ID}|name|key)?",
    "sublot": f"(sublot|sblot){_ID}?",
    "die_x": f"(?!col$|column$){_PLACE}{{0,2}}(x|col|column){_PLACE}{{0,2}}",
    "die_y": f"(?!row(no|num|index|idx)?$){_PLACE}{{0,2}}(y|row){_PLACE}{{0,2}}",
    "part_id": f"serial{_ID}?|sn|(part|die|unit|chip)id",
    "tested_at": "testedat|(test)?(timestamp|datetime)|testdate|starttime",
    "site": f"(test)?site{_ID}?",
    "hard_bin": f"(h|hw|hard|hardware)bin{_ID}?",
    "soft_bin": f"(s|sw|soft|software)bin{_ID}?",
    "passed": f"{_OF_DIE}?(pass|passed|good)(flag|fg)?|{_OF_DIE}?({_BOTH_VERDICTS})",
    "aborted": "aborted",
}
# These hold a role only where no name above does.
_GUESSES = {
    "wf_key": f"wafer(slot|index|idx|scribe)|slice{_ID}?",
    "die_x": "col|column",
    "die_y": "row(no|num|index|idx)?",
    "part_id": f"part|(part|dut|die|unit|chip){_ID}|device(no|num)",
    "passed": _FAILED,
}
_LONG_WORDS = {
    "test_name": "test testtxt testtext parameter parametername param paramname variable",
    "test_number": "testnum testno testid",
    "value": "result testresult testvalue measurement measured measuredvalue reading",
    "unit": "units testunit uom",
    "low": "lo lolimit lowlimit lowerlimit limitlow limitl lsl ll lolim min minimum lower lowspec",
    "high": "hi hilimit highlimit upperlimit limithigh limitu usl ul hilim max maximum upper highspec",
}
_BIN_WORDS = ("bin", "binno", "binnum", "binnumber", "bincode")
_ROW_NUMBERS = re.compile(r"__index_level_\d+__|Unnamed: 0")
_PUNCTUATION = re.compile(r"[\W_]+")

DIE_ROLES = tuple(_DIE_NAMES)
ROLES = (*_DIE_NAMES, *_LONG_WORDS, "test", "ignore")
MAPPING_HINT = "say what the column holds with a column mapping (--column NAME=ROLE, where ROLE may be ignore)"
NAMES_BOTH_VERDICTS, NAMES_FAILS = re.compile(f"{_OF_DIE}?({_BOTH_VERDICTS})"), re.compile(_FAILED)
VAGUE_VERDICT = re.compile(f"({_OF_DIE}|test|total)?(result|status|verdict|outcome|judge|judge?ment)")


def plain(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return _PUNCTUATION.sub("", name).casefold()


def any_of(patterns: Mapping[str, str]) -> re.Pattern[str]:
    """A match's `lastgroup` is the key of the first pattern that fits."""
    return re.compile("|".join(f"(?P<{key}>{pattern})" for key, pattern in patterns.items()))


_NAMED, _GUESSED = any_of(_DIE_NAMES), any_of(_GUESSES)
_LONG_ROLE_OF = {word: role for role, others in _LONG_WORDS.items() for word in (plain(role), *others.split())}
_MAPPED, _EXACT, _OWN_NAME, _USUAL_NAME, _GUESS = range(5)


@dataclass(frozen=True)
class Columns:
    """Positions of a table's columns."""

    roles: dict[str, int]
    others: list[int]
    """Those that are tests if they hold numbers."""
    aside: Sequence[int] = ()
    """Those with no role that the layout shows to be no tests."""

    @property
    def is_long(self) -> bool:
        return "value" in self.roles


def role_of(name: str, mapping: Mapping[str, str]) -> str | None:
    """The role that a name would have by itself."""
    role, _, word = _by_name(name)
    return mapping.get(name) or role or ("hard_bin" if word in _BIN_WORDS else _LONG_ROLE_OF.get(word))


def is_guess(name: str) -> bool:
    return _by_name(name)[1] == _GUESS


@lru_cache(maxsize=1 << 14)
def _by_name(name: str) -> tuple[str | None, int, str]:
    """The id column's role, how sure the name makes it, and the `plain` name."""
    word = plain(name)
    found = _NAMED.fullmatch(word) or _GUESSED.fullmatch(word)
    if not (found and (role := found.lastgroup)):
        return None, _USUAL_NAME, word
    own = _EXACT if name == role else _OWN_NAME if word == plain(role) else _USUAL_NAME
    return role, own if found.re is _NAMED else _GUESS, word


def check_mapping(mapping: Mapping[str, str]) -> None:
    for name, role in mapping.items():
        if role not in ROLES:
            raise InputError(f"Column {name!r} is mapped to {role!r}; choose one of {', '.join(ROLES)}.")


def classify(names: Sequence[str], mapping: Mapping[str, str], no_tests: Container[int] = ()) -> Columns:
    check_names(names, "column name")
    for name, uses in Counter(names).items():
        if name and uses > 1 and mapping.get(name) != "ignore":
            raise InputError(f"{uses} columns are named {name!r}; give each a name of its own.")
    found = {mapping.get(name) or _LONG_ROLE_OF.get(_by_name(name)[2]) for name in names}
    long = "value" in found and ("test_name" in found or "test_number" in found)
    claims, bins, taken = _claims(names, mapping, long)
    taken |= _drop_idle_guesses(claims, has_bins=bool(bins or claims.keys() & {"hard_bin", "soft_bin"}))
    roles = {role: _best(role, rivals, names) for role, rivals in claims.items() if long or role in _DIE_NAMES}
    for role in roles:  # Beside a column that is mapped or exactly named, a test may well be called x.
        taken |= {at for rank, at in claims[role] if at == roles[role] or claims[role][0][0] > _EXACT}
    roles.update(zip([role for role in ("hard_bin", "soft_bin") if role not in roles], bins, strict=False))
    left = [at for at in range(len(names)) if at not in taken]
    aside = [at for at in left if at in no_tests and names[at] not in mapping]
    return Columns(roles, [at for at in left if at not in aside], aside)


def _claims(names: Sequence[str], mapping: Mapping[str, str], long: bool) -> tuple[_Claims, list[int], set[int]]:
    """Each role's columns, surest first; the plain `Bin` columns; and all that are no tests in any case."""
    claims: _Claims = {}
    bins, skipped = [], set()
    for at, name in enumerate(names):
        role, rank, word = (mapping[name], _MAPPED, "") if name in mapping else _by_name(name)
        if long and not role and (role := _LONG_ROLE_OF.get(word)):
            rank = _OWN_NAME if word == plain(role) else _USUAL_NAME
        if role == "ignore" or (not role and _ROW_NUMBERS.fullmatch(name)):
            skipped.add(at)
        elif role and role != "test":
            insort(claims.setdefault(role, []), (rank, at))
        elif not role and word in _BIN_WORDS:
            bins.append(at)
    return claims, bins, skipped.union(bins)


def _drop_idle_guesses(claims: _Claims, has_bins: bool) -> set[int]:
    """`Row` with no `Col` only counts the rows, and bins say more than a column called `Fail` does."""
    has_x, has_y = ({rank == _GUESS for rank, _ in claims.get(axis, ())} for axis in ("die_x", "die_y"))
    counts_rows = not has_x or (True not in has_x and False in has_y)
    dropped = set()
    for role in ["die_y"] * counts_rows + ["passed"] * has_bins:
        rivals = claims.pop(role, [])
        dropped |= {at for rank, at in rivals if rank == _GUESS}
        if kept := [(rank, at) for rank, at in rivals if rank != _GUESS]:
            claims[role] = kept
    return dropped


def _best(role: str, rivals: list[tuple[int, int]], names: Sequence[str]) -> int:
    """Any part id will do, but a wrong coordinate, wafer or verdict ships a bad die."""
    (best, at), *others = rivals
    for rank, other in others[:1]:
        contested = best > _EXACT and (role in ("die_x", "die_y") or (role in ("wf_key", "passed") and rank < _GUESS))
        if contested or (rank == best and (role != "part_id" or best == _MAPPED)):
            raise InputError(f"both {names[at]!r} and {names[other]!r} could be {role}; {MAPPING_HINT}.")
    return at
