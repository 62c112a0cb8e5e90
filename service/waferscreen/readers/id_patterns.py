"""Takes the lot and wafer out of a longer field or a file's name, where a tester adds a timestamp or joins them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from waferscreen_model.errors import InputError
from waferscreen_model.programs import compile_pattern
from waferscreen_model.wafer import Wafer

_IDS = {"lot": "lot_key", "wafer": "wf_key"}
_SOURCES = (*_IDS, "file")
"""Where two patterns give the same id, the later wins."""


def check_patterns(patterns: Mapping[str, str]) -> None:
    for source, pattern in patterns.items():
        if source not in _SOURCES:
            raise InputError(f"An id pattern applies to {', '.join(_SOURCES)}, and not to {source!r}.")
        groups = compile_pattern(pattern, f"The id pattern for {source},").groupindex
        if not groups or groups.keys() - _IDS.keys():
            raise InputError(f"The id pattern {pattern!r} must mark its ids as (?P<lot>...) or (?P<wafer>...).")


def with_extracted_ids(wafer: Wafer, file: str, patterns: Mapping[str, str]) -> Wafer:
    texts = {"lot": wafer.lot_key, "wafer": wafer.wf_key, "file": PurePath(file).name}
    for source in (source for source in _SOURCES if source in patterns):
        if not (found := re.search(patterns[source], texts[source])) or not all(found.groupdict().values()):
            raise InputError(f"the {source} name {texts[source]!r} does not fit the id pattern {patterns[source]!r}.")
        ids = found.groupdict()
        wafer = replace(wafer, lot_key=ids.get("lot", wafer.lot_key), wf_key=ids.get("wafer", wafer.wf_key))
    return wafer
