import shutil

import numpy as np

from tests.conftest import require
from tests.servers.s3 import S3


def test_replicas_share_models_and_lots_through_s3_and_an_outage_gives_503(
    make_floor, postgres, wafers, tmp_path, monkeypatch
):
    require(shutil.which("weed"), "SeaweedFS")
    rows, url = np.arange(len(wafers[0])), postgres.new_database()
    with S3() as s3:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        with make_floor(database_url=url) as one, make_floor(database_url=url, data_dir=tmp_path / "two") as two:
            stored = one.submit(wafers[0].take(rows[:100]))
            assert len(two.submit(wafers[0].take(rows[100:]))["dies"]) == len(rows)
            assert (
                s3.client.head_object(Bucket=s3.bucket, Key=stored["files"][0]["sha256"])["ContentLength"]
                == stored["files"][0]["size_bytes"]
            )
            s3.client.delete_object(Bucket=s3.bucket, Key=stored["files"][0]["sha256"])
            assert "send it again" in one.submit(wafers[0].take(rows[:5]), expect=409)["detail"]
            one.submit(wafers[0].take(rows[:100]), expect=200)
            one.submit(wafers[0].take(rows[:5]))

            s3.process.kill()
            s3.process.wait()

            assert "S3" in one.submit(wafers[1], expect=503)["detail"]
            assert len(one.get("/v1/wafers")["items"]) == 1
