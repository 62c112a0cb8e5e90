"""Oversized, deeply nested and highly compressed bodies must be refused quickly by a service whose memory is capped.

Needs Linux, for the cap.
"""

import bz2
import gzip
import http.client
import io
import re
import resource
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.drills.stage import perform, serving
from tests.service.floor import LOTS, Floor
from waferscreen.readers.options import GIB, MIB, UPLOAD_LIMITS

CAP_BYTES = 2 * GIB
WORK_MEMORY_MB = 512
KEYS, MODELS = "/v1/keys", "/v1/products/demo/models"
HEADER, ROWS = b"die_x,die_y,a\n", b"1,1,1.0\n" * (MIB // 8)


@dataclass(frozen=True)
class Body:
    name: str
    make: Callable
    path: str = LOTS
    slow: bool = False
    """Whether a gigabyte has to be packed, unpacked or sent."""


def packed(compress, head, megabyte, megabytes):
    """Both gzip and bzip2 streams may follow one another."""
    return compress(head) + compress(megabyte * 8) * (megabytes // 8)


def zipped(name, head, megabyte, megabytes, *others):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for other in others:
            archive.writestr(other, "")
        with archive.open(name, "w", force_zip64=True) as member:
            member.writelines(chain([head], repeat(megabyte, megabytes)))
    return stream.getvalue()


def parquet(columns, **options):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, compression="zstd", **options)
    return stream.getvalue()


def arrow(columns, batches=1):
    stream, batch = io.BytesIO(), pa.record_batch(columns)
    with pa.ipc.new_stream(stream, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for _ in range(batches):
            writer.write_batch(batch)
    return stream.getvalue()


def zeros(dies, tests):
    return dict.fromkeys(map("test_{}".format, range(tests)), pa.array(np.zeros(dies, np.float32)))


def one_long_id(dies):
    """Stored once, in a dictionary, and a megabyte for each die if it is ever spelled out."""
    return zeros(dies, 1) | {"part_id": pa.DictionaryArray.from_arrays(np.zeros(dies, np.int32), ["x" * MIB])}


def far_corner():
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["XFD1048576"] = "die_x", 1
    book.save(stream)
    return stream.getvalue()


BODIES = (
    Body("4 GiB, in chunks", lambda: repeat(ROWS, 4096), slow=True),
    Body("8 MiB in chunks, to a JSON route", lambda: repeat(b" " * MIB, 8), KEYS),
    Body("CSV of 2,000,000 dies", lambda: HEADER + ROWS * 16),
    Body("CSV of 2,000,000 tests", lambda: ",".join(map("t{}".format, range(2_000_000))).encode() + b"\n1\n"),
    Body("JSON, 5,000,000 arrays deep", lambda: b'{"wafers":' + b"[" * 5_000_000 + b"]" * 5_000_000 + b"}"),
    Body("JSON, 1,000,000 objects deep", lambda: b'{"a":' * 1_000_000 + b"1" + b"}" * 1_000_000),
    Body("JSON, 400,000 deep, to a JSON route", lambda: b"[" * 400_000 + b"]" * 400_000, KEYS),
    Body("gzip of 20 GiB of CSV", lambda: packed(gzip.compress, HEADER, ROWS, 20_480), slow=True),
    Body("gzip of 900 MiB of JSON", lambda: packed(gzip.compress, b'{"tests":', b" " * MIB, 900), slow=True),
    Body("gzip of 400 MiB of commas", lambda: packed(gzip.compress, HEADER, b"," * MIB, 400), slow=True),
    Body("gzip of 20 GiB of STDF", lambda: packed(gzip.compress, b"\2\0\0\n\2\4", bytes(MIB), 20_480), slow=True),
    Body("bzip2 of 20 GiB of CSV", lambda: packed(bz2.compress, HEADER, b"1" * MIB, 20_480), slow=True),
    Body("gzip, three times over", lambda: gzip.compress(gzip.compress(packed(gzip.compress, HEADER, ROWS, 20_480)))),
    Body("zip of 1.1 GiB of CSV", lambda: zipped("lot.csv", HEADER, ROWS, 1126), slow=True),
    Body("zip of 50,000 files", lambda: zipped("lot.csv", HEADER, ROWS, 0, *map(str, range(50_000)))),
    Body("zip of 1.1 GiB, as a model", lambda: zipped("manifest.json", b"", b" " * MIB, 1126), MODELS, slow=True),
    Body("xlsx of 600 MiB", lambda: zipped("xl/s.xml", b"", b" " * MIB, 600, "xl/workbook.xml"), slow=True),
    Body("xlsx with its far corner filled", far_corner),
    Body("Parquet of 20,000,000 dies", lambda: parquet(zeros(20_000_000, 1))),
    Body("Parquet of 1 GiB of zeros", lambda: parquet(zeros(900_000, 300)), slow=True),
    Body("Parquet with 100 GiB of one id", lambda: parquet(one_long_id(100_000), store_schema=False)),
    Body("Arrow of 1 GiB of zeros", lambda: arrow(zeros(900_000, 300)), slow=True),
    Body("Arrow of 100,000,000 dies", lambda: arrow(zeros(1_000_000, 1), 100)),
    Body("Arrow with 100 GiB of one id", lambda: arrow(one_long_id(100_000))),
)


def declare_only(service, size_bytes):
    """The refusal must come without a byte of the body."""
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)
    connection.request("POST", LOTS, headers={"Authorization": f"Bearer {service.key}", "Content-Length": size_bytes})
    status = connection.getresponse().status
    connection.close()
    return status


def refuse(service, body):
    content, began = body.make(), time.monotonic()
    response = service.client.post(body.path, content=content, headers={"Content-Type": "application/json"})
    seconds = time.monotonic() - began
    print(f"{body.name}: {response.status_code} in {seconds:.1f} s: {response.json()['detail'][:150]}", flush=True)
    assert response.status_code in (400, 413, 422), body.name
    return seconds


def drill(stage, slow_ones: bool = True, max_seconds: float = 30):
    with serving(stage, sqlite=True, env={"WAFERSCREEN_WORK_MEMORY_MB": str(WORK_MEMORY_MB)}) as service:
        resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        assert declare_only(service, UPLOAD_LIMITS.body_bytes + 1) == 413
        seconds = {body.name: refuse(service, body) for body in BODIES if slow_ones or not body.slow}
        floor = Floor(service.client)
        assert not floor.all_pages("/v1/wafers") and not any((stage.folder / "data/spool").iterdir())
        floor.submit(*stage.fab.lot("L1", wafers=1, seed=0).wafers)
        peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1]
    slowest = max(seconds, key=seconds.get)
    assert seconds[slowest] < max_seconds, slowest
    return {
        "refused": len(seconds) + 1,
        "median_seconds": round(float(np.median(list(seconds.values()))), 2),
        "slowest": f"{slowest}: {seconds[slowest]:.1f} s",
        "peak_resident_mb": int(peak_kb) // 1024,
    }


if __name__ == "__main__":
    perform(drill)
