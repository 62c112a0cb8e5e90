"""Sorts the rows that a submission brings into stored wafers and new ones."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from waferscreen.attempts.log import AttemptLog, joined
from waferscreen.attempts.repeats import TELLING_RESULTS
from waferscreen.attempts.sublots import sort_into_wafers
from waferscreen.ingest.draft import Change
from waferscreen.readers.reading import Place, Reading
from waferscreen.store.history import SUBLOT, Basis, Piece, SourceId, WaferKey
from waferscreen.store.measurements import Measurements
from waferscreen_model.errors import InputError
from waferscreen_model.names import name_key
from waferscreen_model.wafer import Wafer

UNNAMED_FILE = "upload"


@dataclass(frozen=True, eq=False)
class Arrival:
    """All that one submission has under one lot and wafer name."""

    key: WaferKey
    piece: Piece
    """Not yet numbered. It has a source for each of `rows`."""
    position: int
    rows: tuple[Wafer, ...]


def arrivals(reading: Reading, submission: Piece) -> list[Arrival]:
    """`submission` is a piece with no sources yet."""
    sources, seen = {}, Counter[tuple[str, str, str]]()
    for place, outline in reading.outlines.items():
        names = (outline.lot_key, outline.wf_key, outline.sublot)
        sources[place] = SourceId(*names, seen[names])
        seen[names] += 1
    by_key: dict[WaferKey, tuple[WaferKey, list[Place]]] = {}
    for position, (name, places) in enumerate(reading.by_name.items()):
        first, population = reading.rows(places[0]), ""
        if name == places[0]:  # It lacks ids.
            file = submission.files[places[0][0]].name
            population = _growing_file(file, first) or f"{submission.submission_id}-{position}"
        key = WaferKey(first.lot_key, first.wf_key, population)
        by_key.setdefault(key.match, (key, []))[1].extend(places)
    return [
        Arrival(
            key,
            replace(submission, sources=tuple(map(sources.__getitem__, at))),
            position,
            tuple(map(reading.rows, at)),
        )
        for position, (key, at) in enumerate(by_key.values())
    ]


def in_file_order(arrived: Sequence[Arrival]) -> list[Wafer]:
    """The rows of each name and sublot in the order in which they were read."""
    sourced = (pair for one in arrived for pair in zip(one.piece.sources, one.rows, strict=True))
    return [rows for _, rows in sorted(sourced, key=lambda pair: pair[0].number or 0)]


def changes(measurements: Measurements, arrival: Arrival, bases: Sequence[Basis]) -> Iterator[tuple[Basis, Change]]:
    """`bases` are those of `load_bases`."""
    standing = [basis for basis in bases if basis.pieces]
    logs = [measurements.log(basis.pieces) for basis in standing]
    for at, gains in enumerate(sort_into_wafers(logs, arrival.rows)):
        if not gains:
            continue
        gained = joined(list(gains.values()))
        if at >= len(standing):
            standing.append(_vacant(bases, standing, gained.rows.sublot))
        basis, log = standing[at], _continued(logs[at], gained) if at < len(logs) else gained
        sources = (arrival.piece.sources[at]._replace(ambiguous=one.sources[0].ambiguous) for at, one in gains.items())
        number = basis.previous.piece_count + 1 if basis.previous else 1
        pieces = (*basis.pieces, replace(arrival.piece, number=number, sources=tuple(sources)))
        measurements.keep(pieces, log)
        yield basis, Change("submission", pieces, log)


def _vacant(bases: Sequence[Basis], taken: Sequence[Basis], sublot: str) -> Basis:
    """Where a new wafer goes. One whose files were all withdrawn is used again, so that its scraps still stand."""
    new, own = bases[-1], SUBLOT + name_key(sublot)
    for population in (own,) if taken else (own, new.key.population):
        for basis in bases[:-1]:
            if basis.key.population == population and basis not in taken:
                return basis
    return replace(new, key=new.key._replace(population=own)) if taken else new


def _continued(stored: AttemptLog, later: AttemptLog) -> AttemptLog:
    """One shared test is enough: a reprobe of failing dies may stop after the first few."""
    if later.rows.tests and stored.rows.tests and set(later.rows.tests).isdisjoint(stored.rows.tests):
        name = later.rows.name
        raise InputError(f"{name} is already stored, with none of this file's tests; check the test program.")
    return joined([stored, later])


def _growing_file(name: str, rows: Wafer) -> str:
    """A wafer without ids is still known by its file's name and its first good die, so it gets one map as it grows."""
    first = int(np.argmax(rows.passed))
    results = np.unique(rows.values[first][~np.isnan(rows.values[first])])
    if name == UNNAMED_FILE or not rows.located.all() or len(results) < TELLING_RESULTS:
        return ""
    facts = (name, int(rows.die_x[first]), int(rows.die_y[first]), results.tolist())
    return "file:" + hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
