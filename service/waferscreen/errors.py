"""What can go wrong in the service, beyond bad input."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from waferscreen_model.errors import InputError, WaferscreenError

_MAX_FAULTS_NAMED = 5
# By the start of pydantic's name for the fault. The first that fits is taken.
_FAULTS = {
    "missing": "is needed",
    "string_too_short": "must not be empty",
    "string_too_long": "may have at most {max_length:,} characters",
    "string_pattern": "has a character that is not allowed there",
    "too_short": "needs at least {min_length:,} entry",
    "too_long": "may have at most {max_length:,} entries",
    "greater_than_equal": "must be at least {ge}",
    "greater_than": "must be above {gt}",
    "less_than_equal": "must be at most {le}",
    "less_than": "must be below {lt}",
    "literal": "must be {expected}",
    "extra_forbidden": "is not known here; check its spelling",
    "int_": "must be a whole number",
    "float_": "must be a number, such as 2.5",
    "bool_": "must be true or false",
    "date": "must be a date such as 2025-01-31",
    "string_": "must be text",
    "json_invalid": "is not valid JSON",
    "value_error": "cannot be used: {error}",
}


class NotFoundError(WaferscreenError):
    """Nothing of that name or id is stored."""


class ConflictError(WaferscreenError):
    """The request is well formed, but the stored state does not allow it."""


class DamagedError(ConflictError):
    """A stored file is missing or fails its checksum. No retry helps until it is sent again or restored."""


class AuthenticationError(WaferscreenError):
    """The key is missing, unknown or revoked."""


class ForbiddenError(WaferscreenError):
    """The key's role or products do not cover the request."""


class BusyError(WaferscreenError):
    """As many lots are in work as fit. The same request will do later."""


class UnavailableError(WaferscreenError):
    """The database or the file store cannot be used now. The same request will do later."""


def describe_faults(faults: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's findings as sentences. They name the field and never echo its value, which might be a secret."""
    return " ".join(map(_sentence, faults[:_MAX_FAULTS_NAMED]))


def _sentence(fault: Mapping[str, Any]) -> str:
    wording = next((text for kind, text in _FAULTS.items() if fault["type"].startswith(kind)), "has the wrong form")
    place = fault["loc"][:1] if fault["type"] == "json_invalid" else fault["loc"]  # The rest is an offset.
    name = re.sub(r"^(body|query|path)\.", "", ".".join(map(str, place)))
    return f"{f'`{name}`' if name else 'It'} {wording.format_map(fault.get('ctx', {}))}."


@contextmanager
def train_extra() -> Iterator[None]:
    """Around imports that a serving install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'This needs {error.name}. Install waferscreen with its train extra, as with `pip install ".[train]"`.'
        ) from error
