"""Units that differ only by a prefix, such as nA and A."""

PREFIXES = {"f": -15, "p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "": 0, "k": 3, "K": 3, "M": 6, "G": 9}


def conversion(source: str, target: str) -> float | None:
    """The factor from `source` to `target`; None if they are of different kinds."""

    def readings(unit: str) -> dict[str, int]:
        prefixed = ((prefix, power) for prefix, power in PREFIXES.items() if unit.startswith(prefix) and unit != prefix)
        return {unit.removeprefix(prefix).casefold(): power for prefix, power in prefixed}

    have, want = readings(source), readings(target)
    bases = sorted(have.keys() & want.keys(), key=len)
    return 10.0 ** (have[bases[-1]] - want[bases[-1]]) if bases else None
