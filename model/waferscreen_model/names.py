"""When two names of a lot, sublot or wafer are the same."""

import re

_LEADING_ZEROS = re.compile(r"(?<![0-9])0+(?=[0-9])")


def name_key(name: str) -> str:
    """The same for names that differ only in case or in a number's leading zeros, such as `W01` and `w1`.

    The database keeps these keys, so a change here needs a migration.
    """
    return _LEADING_ZEROS.sub("", name.casefold())


def same_name(first: str, second: str) -> bool:
    return name_key(first) == name_key(second)
