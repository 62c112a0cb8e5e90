"""The kinds of evidence against a die. Each catches a different kind of defect."""

from collections.abc import Mapping
from enum import StrEnum

from waferscreen_model.wafer import Floats


class Kind(StrEnum):
    SIZE = "size"
    TEST = "test"
    OUTLIER = "outlier"
    PROGRAM = "program"
    PROGRAM_SHIFT = "program_shift"
    FAMILY = "family"
    RUN_SHIFT = "run_shift"
    OVERALL = "overall"
    DIFFUSION = "diffusion"
    KNOWN_FAILURE = "known_failure"


Evidence = Mapping[Kind, Floats]
"""For each die, on a scale of the kind's own; higher is worse."""

REASONS = {
    Kind.SIZE: "the die is far from every healthy die",
    Kind.TEST: "a test disagrees with the die's other tests",
    Kind.OUTLIER: "a test is far from the rest of the wafer",
    Kind.PROGRAM: "several tests of one group are off",
    Kind.PROGRAM_SHIFT: "a whole test group has moved",
    Kind.FAMILY: "several tests of one pin or block are off",
    Kind.RUN_SHIFT: "consecutive tests have moved together",
    Kind.OVERALL: "many tests are slightly off",
    Kind.DIFFUSION: "the die as a whole is unlike healthy dies at its place",
    Kind.KNOWN_FAILURE: "resembles known failure",
}
