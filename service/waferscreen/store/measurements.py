"""Gets a stored wafer's attempts back from the files that were submitted."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import numpy as np

from waferscreen.attempts.history import History
from waferscreen.attempts.identity import die_of_rows, id_codes, identified
from waferscreen.attempts.log import AttemptLog, joined
from waferscreen.errors import ConflictError, DamagedError
from waferscreen.readers.containers import Upload
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.reading import decode
from waferscreen.screening.die_rows import find_rows
from waferscreen.screening.insertions import Earlier, EarlierWafer, match_all, side_by_side
from waferscreen.screening.shipping import Shipping
from waferscreen.store.cache import Cache
from waferscreen.store.files import Files
from waferscreen.store.history import Piece, Revision, SourceId, StoredEarlier, StoredFile
from waferscreen_model.wafer import Indices, Wafer


def stored_options(options: ReadOptions) -> dict[str, Any]:
    """The options that decide what a file means, as JSON. They are part of a submission's id, which must not change."""
    fields = asdict(options) | {"unique_part_ids": bool(options.unique_part_ids)}
    names = ("columns", "good_bins", "unique_part_ids", "decimal", "lot_key", "wf_key")
    return {name: fields[name] for name in (*names, *filter(fields.get, ("sublot", "id_patterns")))}


@contextmanager
def hiding_files_of(product: str) -> Iterator[None]:
    """Around work on another insertion than the caller's, of which the caller may not see the files' names."""
    try:
        yield
    except DamagedError:
        raise DamagedError(f"A stored file of this lot at {product} is damaged; send its files there again.") from None


class Measurements:
    """A submission that is not in the cache is decoded on first need."""

    def __init__(self, files: Files, cache: Path, cache_bytes: int) -> None:
        self._files, self._cache = files, Cache(cache, cache_bytes)
        # A submission is decoded whole, so only one may be in memory.
        self._decoding = threading.RLock()

    def merged(self, revision: Revision) -> Wafer:
        """The dies in the revision's `standing` rows, each by its last attempt."""
        history, rows = self.history(revision)
        return history.latest if (np.diff(rows) > 0).all() else history.latest.take(np.argsort(rows))

    def joined(self, revision: Revision, earlier: Sequence[StoredEarlier], after: Sequence[str]) -> Wafer:
        """`merged`, as a model that comes `after` some products reads it."""
        wafer, wanted = self.merged(revision), self.earlier([one for one in earlier if one.link.product in after])
        return side_by_side(wafer, match_all(wanted, wafer, revision.recipe.recipe, after), after)[0]

    def earlier(self, stored: Sequence[StoredEarlier]) -> list[Earlier]:
        """A wafer on trial gives its results, and binds nothing."""

        def load(revision: Revision, own: Shipping) -> EarlierWafer:
            binds = not revision.summary.advisory_only
            with hiding_files_of(revision.model.product):
                dies = self.merged(revision)
            return EarlierWafer(dies, own.rejected[revision.standing] & binds, own.status == "hold" and binds)

        return [Earlier(one.link.product, list(starmap(load, one.wafers)), one.link.awaited) for one in stored]

    def history(self, revision: Revision) -> tuple[History, Indices]:
        """The attempts as the revision saw them, and each die's row."""
        if not revision.pieces:
            raise ConflictError(f"Every submission of wafer {revision.wafer_id} is withdrawn, so it has no results.")
        log, unique = self.log(revision.pieces), revision.unique_part_ids
        time_zone = revision.recipe.recipe.time_zone
        history = History.of(log, unique, time_zone) if revision.format > 1 else _first_format(log, unique)
        rows = find_rows(revision.results, history, unique)[0]
        if not np.array_equal(np.sort(rows), revision.standing):
            raise ConflictError(f"The files of {log.rows.name} now read as other dies than are on record; rescore it.")
        return history, rows

    def log(self, pieces: Sequence[Piece]) -> AttemptLog:
        if len(pieces) > 1 and (cached := self._cache.get(_key(pieces))):
            return cached[0]
        log = joined([log for piece in pieces for source in piece.sources for log in self._source(piece, source)])
        self.keep(pieces, log)
        return log

    def keep(self, pieces: Sequence[Piece], log: AttemptLog) -> None:
        """A wafer's pieces as one entry, so that the next piece need not open all the earlier ones."""
        if len(pieces) > 1:
            self._cache.put({_key(pieces): [log]})
            self._cache.forget(_key(pieces[:-1]))

    def keep_decoded(self, submission_id: str, wafers: Iterable[Wafer]) -> dict[Any, list[AttemptLog]]:
        """All of a submission's rows. Those of one name and sublot come in the order of its files."""
        by_name: dict[Any, list[AttemptLog]] = {}
        for rows in wafers:
            by_name.setdefault((submission_id, rows.lot_key, rows.wf_key), []).append(AttemptLog.of(rows))
        with self._decoding:  # Whoever needs one of them meanwhile waits, and does not decode it too.
            self._cache.put(by_name)
        return by_name

    def _source(self, piece: Piece, source: SourceId) -> list[AttemptLog]:
        key = (piece.submission_id, source.lot_key, source.wf_key)
        if (named := self._cache.get(key)) is None:
            with self._decoding:
                named = self._cache.get(key) or self._decode(piece).get(key, [])
        found = [log.rows for log in named if source.sublot in (None, log.rows.sublot)]
        if not (found := found if source.number is None else found[source.number : source.number + 1]):
            raise ConflictError(
                f"Submission {piece.submission_id} now reads without wafer {source.wf_key!r} of lot "
                f"{source.lot_key!r}; withdraw it, and send its files again."
            )
        return [AttemptLog.of(rows, source.ambiguous) for rows in found]

    def _decode(self, piece: Piece) -> dict[Any, list[AttemptLog]]:
        options = replace(ReadOptions(**piece.read_options), good_bins=tuple(piece.read_options["good_bins"]))
        with ExitStack() as stack:
            uploads = [self._fetch(stack, piece, file) for file in piece.files]
            return self.keep_decoded(piece.submission_id, chain.from_iterable(decode(uploads, options)))

    def _fetch(self, stack: ExitStack, piece: Piece, file: StoredFile) -> Upload:
        try:
            return Upload(stack.enter_context(self._files.fetch(file.sha256)), file.name)
        except DamagedError as error:
            raise DamagedError(f"This needs {file.name} of submission {piece.submission_id}. {error}") from None


def _key(pieces: Sequence[Piece]) -> object:
    return tuple((piece.submission_id, piece.sources) for piece in pieces)


def _first_format(log: AttemptLog, unique_part_ids: bool) -> History:
    """Those revisions kept only each die's last row, by time or else by arrival, even if it was a repeat."""
    rows, times = log.rows, log.rows.tested_at.tolist()
    codes, firsts = id_codes(rows, unique_part_ids)
    dies = die_of_rows(rows, np.where(identified(rows, unique_part_ids), firsts[codes], np.arange(len(rows))))
    last: dict[int, int] = {}
    for row, die in enumerate(dies.tolist()):
        if not times[row] < times[last.setdefault(die, row)]:
            last[die] = row
    chosen, no_doubt = np.fromiter(last.values(), np.intp), np.zeros(len(last), np.bool_)
    return History(log, chosen, chosen, np.ones_like(chosen), no_doubt, no_doubt, codes[chosen], dies)
