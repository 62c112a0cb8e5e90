"""The one way in which a file's bytes become text."""

import charset_normalizer

from waferscreen_model.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decoded(data: bytes) -> str | None:
    """In the first encoding that fits: the library's own best guess takes UTF-8's `°C` for `Â°C`."""
    if data.isascii():
        return data.decode()
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=10)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    return None if match is None else str(match).removeprefix("\ufeff")


def as_utf8(data: bytes) -> bytes:
    if data.isascii():
        return data
    if (text := decoded(data)) is None:
        raise InputError("the text is not UTF-8, UTF-16 or Windows-1252; save it as UTF-8.")
    return text.encode()
