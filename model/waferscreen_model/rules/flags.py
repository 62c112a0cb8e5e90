"""The die-level rules, as the bits of one byte."""

from enum import IntFlag


class Rule(IntFlag):
    DYNAMIC_PAT = 1
    STATIC_PAT = 2
    NNR = 4
    GDBN = 8
    ZPAT = 16

    @property
    def labels(self) -> list[str]:
        """The names of the rules that are set, as recipes and result tables spell them."""
        return [str(rule.name).lower() for rule in self]
