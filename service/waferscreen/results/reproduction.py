"""A stored revision, screened again as it was then."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from waferscreen.screening.die_rows import in_rows, with_columns
from waferscreen.screening.result_table import judged_table
from waferscreen.screening.retests import screen_history
from waferscreen.store.history import Revision, StoredEarlier
from waferscreen.store.measurements import Measurements
from waferscreen.store.result_tables import VERDICTS, encode_table
from waferscreen_model.scoring.model import Model


def screen_again(
    measurements: Measurements, model: Model, revision: Revision, earlier: Sequence[StoredEarlier] = ()
) -> pa.Table:
    """The revision's results, with all that the files, its model and its recipe decide worked out anew.

    `earlier` is what its links lead to.
    """
    history, rows = measurements.history(revision)
    result = screen_history(model, revision.recipe.recipe, history, insertions=measurements.earlier(earlier))
    if revision.format == 1:  # It took earlier screens from the revisions before, not from the attempts.
        result.past.screened[:] = revision.results["screened_before"].to_numpy()[rows]
    if revision.zpat_positions is not None:
        result = result.with_zpat(revision.zpat_positions)
    again = in_rows(judged_table(result), rows, revision.results).drop_columns(["lot_key", "wf_key"])
    return with_columns(revision.results, dict(zip(again.column_names, again.columns, strict=True)))


def with_scores(
    measurements: Measurements, model: Model, revision: Revision, earlier: Sequence[StoredEarlier]
) -> Revision:
    """For a revision whose table was dropped. The verdicts are still those on record."""
    on_record = {name: revision.results[name] for name in VERDICTS}
    results = with_columns(screen_again(measurements, model, revision, earlier), on_record)
    return replace(revision, encoded_table=encode_table(results), encoded_verdicts=None)
