"""Post healthy lots and then shifted ones to a real service, and see which alerts a real Prometheus raises.

python -m benchmarks.drift_alerts [--seed 0] [--training-lots 6]
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from tests.servers.prometheus import Prometheus
from tests.servers.service import RunningService
from waferscreen.outputs.tables import write_die_table
from waferscreen_model.simulate import Fab, Lot
from waferscreen_model.training.trainer import TrainingOptions, train

HEALTHY_LOTS, SHIFTED_LOTS, WAFERS = 50, 3, 5


def post(lot: Lot, service: RunningService, prometheus: Prometheus, path: Path) -> list[str]:
    """Returns the causes of the lot's holds."""
    write_die_table(lot.wafers, path)
    reply = service.client.post("/v1/products/sim/lots", content=path.read_bytes()).raise_for_status()
    prometheus.catch_up()
    return [hold["cause"] for wafer in reply.json()["wafers"] for hold in wafer["holds"]]


def drift(prometheus: Prometheus, kind: str) -> float:
    return float(prometheus.query(f"waferscreen_{kind}_drift")[0]["value"][1])


def run(folder: Path, seed: int, training_lots: int) -> bool:
    fab, path = Fab(tests=200, dies=600, seed=seed), folder / "lot.parquet"
    training = [wafer for lot in range(training_lots) for wafer in fab.lot(f"T{lot}", 3).wafers]
    train(training, folder / "model", TrainingOptions(product="sim"))
    with (
        RunningService(folder / "data", models=[folder / "model"]) as service,
        Prometheus(folder / "prometheus", service.port) as prometheus,
    ):
        false_alerts, holds, drifts = Counter(), Counter(), []
        for lot in range(HEALTHY_LOTS):
            holds.update(post(fab.lot(f"H{lot}", WAFERS), service, prometheus, path))
            false_alerts.update(prometheus.alerts())
            drifts.append((drift(prometheus, "input"), drift(prometheus, "score")))
        print(f"{HEALTHY_LOTS} healthy lots of {WAFERS} wafers: alerts {dict(false_alerts)}, holds {dict(holds)}")
        print("Highest input drift {:.3f}, score drift {:.3f}".format(*map(max, zip(*drifts, strict=True))))
        for lot in range(1, SHIFTED_LOTS + 1):
            post(fab.lot(f"S{lot}", WAFERS, shift_share=0.1, shift_sigmas=1), service, prometheus, path)
            print(
                f"Shifted lot {lot}: input drift {drift(prometheus, 'input'):.3f}, alerts {sorted(prometheus.alerts())}"
            )
        return not false_alerts and "InputDrift" in prometheus.alerts()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--training-lots", type=int, default=6)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(not run(Path(scratch), options.seed, options.training_lots))
