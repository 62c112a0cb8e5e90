"""Each input format: the reader beside the fastest peer, then by command and by HTTP."""

import gzip
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import stdf_convert

from benchmarks.datasets import sample_data
from benchmarks.speed.bench import NARROW, Bench, command, row, seconds
from benchmarks.speed.serving import fresh_service, post
from tests.service.readers.table_files import json_lot
from waferscreen.outputs.tables import write_die_table
from waferscreen.readers.reading import read


def _real_wafer(bench: Bench) -> Iterator[Path]:
    """d10_wafer in every format."""
    packed = sample_data() / "stdf" / "d10_wafer.stdf.gz"
    stdf, lot = bench.work / "d10.stdf", read([packed])
    stdf.write_bytes(gzip.decompress(packed.read_bytes()))
    for suffix in (".csv", ".parquet"):
        write_die_table(lot, stdf.with_suffix(suffix))
    pyarrow.feather.write_feather(pyarrow.parquet.read_table(stdf.with_suffix(".parquet")), stdf.with_suffix(".arrow"))
    stdf.with_suffix(".json").write_text(json_lot(lot[0]))
    yield packed
    yield from (stdf.with_suffix(suffix) for suffix in (".stdf", ".csv", ".parquet", ".arrow", ".json"))


def narrow_csv(bench: Bench) -> list[dict]:
    write_die_table(bench.lot(NARROW), path := bench.work / "narrow.csv")
    ours, theirs = seconds(lambda: list(read([path])), 5), seconds(lambda: pyarrow.csv.read_csv(path), 5)
    return [row(f"Read {NARROW} as CSV", ours, "pyarrow.csv", theirs)]


def formats(bench: Bench) -> list[dict]:
    files, model, rows = list(_real_wafer(bench)), bench.work / "models" / "d10", []
    if not model.exists():
        command("train", files[0], "--product", "demo", "--out", model)
    peers = {".stdf": ("stdf-convert", stdf_convert.tables), ".csv": ("pyarrow.csv", pyarrow.csv.read_csv)}
    for path in files:
        name, peer = peers.get(path.suffix, ("", None))
        theirs = peer and seconds(lambda path=path, peer=peer: peer(path), 5)
        rows.append(row(f"Read d10 {path.suffix}", seconds(lambda path=path: read([path])[0], 5), name, theirs))
        run = command("score", path, "--model", model, "--out", bench.work / "scores.csv")
        rows.append(row(f"`score` d10 {path.suffix}", run.seconds, peak_mib=run.peak_mib))
    for path in files:
        with fresh_service(model) as service:
            rows.append(row(f"POST d10 {path.suffix}", seconds(partial(post, service, path))))
    return rows
