"""What each column of a table holds, going by its name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from waferscreen.readers.dies import check_names
from waferscreen_model.errors import InputError

# Spelled as `plain` leaves them. Durations such as `test_time` are left out: they are not dates.
_DIE_WORDS = {
    "lot_key": "lot lotid lotno lotnum lotnumber lotname",
    "wf_key": "wafer waferid waferno wafernum wafernumber waferkey wafername wf wfid wfno",
    "sublot": "sublotid sublotno sublotnum sublotnumber sblot sblotid",
    "die_x": "x xcoord xcoordinate coordx xpos posx xloc locx xindex xadr diecol diecolumn",
    "die_y": "y ycoord ycoordinate coordy ypos posy yloc locy yindex yadr dierow",
    "part_id": "part partno serial serialno serialnumber sn dieid dutid dutno unitid chipid",
    "tested_at": "timestamp testtimestamp datetime testdatetime testdate starttime",
    "site": "siteno sitenum sitenumber siteid testsite",
    "hard_bin": "hbin hwbin hardwarebin hardbinno hbinno hbinnum",
    "soft_bin": "sbin swbin softwarebin softbinno sbinno sbinnum",
    "passed": "pass ispass passflag passfail pf",
    "aborted": "",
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

DIE_ROLES = tuple(_DIE_WORDS)
ROLES = (*_DIE_WORDS, *_LONG_WORDS, "test", "ignore")
MAPPING_HINT = "say what the column holds with a column mapping (--column NAME=ROLE, where ROLE may be ignore)"


def plain(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return _PUNCTUATION.sub("", name).casefold()


def _by_word(words: Mapping[str, str]) -> dict[str, str]:
    return {word: role for role, others in words.items() for word in (plain(role), *others.split())}


_DIE_ROLE_OF, _LONG_ROLE_OF = _by_word(_DIE_WORDS), _by_word(_LONG_WORDS)


@dataclass(frozen=True)
class Columns:
    """Positions of a table's columns."""

    roles: dict[str, int]
    others: list[int]
    """Those that are tests if they hold numbers."""

    @property
    def is_long(self) -> bool:
        return "value" in self.roles


def role_of(name: str, mapping: Mapping[str, str]) -> str | None:
    """The role that a name would have by itself."""
    word = plain(name)
    return (
        mapping.get(name) or _DIE_ROLE_OF.get(word) or ("hard_bin" if word in _BIN_WORDS else _LONG_ROLE_OF.get(word))
    )


def check_mapping(mapping: Mapping[str, str]) -> None:
    for name, role in mapping.items():
        if role not in ROLES:
            raise InputError(f"Column {name!r} is mapped to {role!r}; choose one of {', '.join(ROLES)}.")


def classify(names: Sequence[str], mapping: Mapping[str, str]) -> Columns:
    check_names(names, "column name")
    for name, uses in Counter(names).items():
        if name and uses > 1 and mapping.get(name) != "ignore":
            raise InputError(f"{uses} columns are named {name!r}; give each a name of its own.")
    words = [plain(name) for name in names]
    found = {mapping.get(name) or _LONG_ROLE_OF.get(word) for name, word in zip(names, words, strict=True)}
    long = "value" in found and ("test_name" in found or "test_number" in found)
    return _assign(names, words, mapping, long)


def _assign(names: Sequence[str], words: Sequence[str], mapping: Mapping[str, str], long: bool) -> Columns:
    """A mapped column comes first, then one with the role's own name, then one with another usual name."""
    claims: dict[str, list[tuple[int, int]]] = {}
    bins, skipped = [], set()
    role_of_word = _DIE_ROLE_OF | (_LONG_ROLE_OF if long else {})
    for index, (name, word) in enumerate(zip(names, words, strict=True)):
        role = mapping.get(name) or role_of_word.get(word)
        if role == "ignore" or (not role and _ROW_NUMBERS.fullmatch(name)):
            skipped.add(index)
        elif role and role != "test":
            claims.setdefault(role, []).append((0 if name in mapping else 1 if word == plain(role) else 2, index))
        elif not role and word in _BIN_WORDS:
            bins.append(index)
    roles = {role: _best(role, sorted(rivals), names) for role, rivals in claims.items() if long or role in _DIE_WORDS}
    roles.update(zip([role for role in ("hard_bin", "soft_bin") if role not in roles], bins, strict=False))
    taken = skipped.union(roles.values(), bins)
    return Columns(roles, [index for index in range(len(names)) if index not in taken])


def _best(role: str, rivals: list[tuple[int, int]], names: Sequence[str]) -> int:
    if len(rivals) > 1 and rivals[0][0] == rivals[1][0]:
        raise InputError(f"both {names[rivals[0][1]]!r} and {names[rivals[1][1]]!r} could be {role}; {MAPPING_HINT}.")
    return rivals[0][1]
