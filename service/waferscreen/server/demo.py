"""The whole product on simulated wafers: train, serve, post some lots and say what was caught."""

import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx
from pydantic import SecretStr

from waferscreen.outputs.tables import write_die_table
from waferscreen.runtime.settings import Settings
from waferscreen.screening.insertions import joined_to
from waferscreen.server.run import bind, run_server
from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.errors import InputError
from waferscreen_model.simulate import Fab
from waferscreen_model.simulate.defects import Defect
from waferscreen_model.simulate.examples import DemoLot, demo_lots, healthy_wafers, simulated_product
from waferscreen_model.training.trainer import TrainingOptions, train
from waferscreen_model.wafer import Wafer

PRODUCT, HOT = "demo", "demo-hot"
HOT_OPTIONS = TrainingOptions(HOT, tests=ChoiceOfTests(after=(PRODUCT,)))
_MARKER = "waferscreen-demo.txt"
_COLUMNS = "{:<7} {:<44} {:>16} {:>10}"


def run_demo(host: str, port: int, folder: Path | None) -> None:
    """Serves until interrupted. A second run in the same `folder` keeps the model and what was decided."""
    with bind(host, port) as probe:  # A port in use is reported before the training, not after.
        address, port = probe.getsockname()[:2]
        url = httpx.URL(scheme="http", host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address), port=port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), workplace(folder) as root:
        fab = simulated_product()
        models = {root / "model": TrainingOptions(PRODUCT), root / "model-hot": HOT_OPTIONS}
        for out, options in models.items():
            _train(fab, out, options)
        # Built without reading the environment, which may name a real database or bucket.
        key = secrets.token_urlsafe(18)
        settings = Settings.model_construct(data_dir=root / "data", admin_key=SecretStr(key), log_level="WARNING")
        with _presenting(url, key, demo_lots(fab), root / "lots"):
            run_server(settings, list(models), host, port)


def training_wafers(fab: Fab, after: tuple[str, ...] = ()) -> list[Wafer]:
    """Of the first insertion or, `after` that, of the second with the first one's results."""
    if not after:
        return healthy_wafers(fab)
    pairs = zip(healthy_wafers(fab), healthy_wafers(fab, hot=True), strict=True)
    return [joined_to(hot, {PRODUCT: cold}) for cold, hot in pairs]


@contextmanager
def workplace(folder: Path | None) -> Iterator[Path]:
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="waferscreen-demo-") as scratch:
            yield Path(scratch)
        return
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise InputError(f"{folder} holds other files. Give --dir a new or empty folder, or an earlier demo's.")
    (folder / _MARKER).write_text("Made by `waferscreen demo`. Everything here is simulated and can be deleted.\n")
    yield folder


def _train(fab: Fab, out: Path, options: TrainingOptions) -> None:
    if (out / "manifest.json").exists():
        print(f"Using the model in {out}.", flush=True)
        return
    wafers = training_wafers(fab, options.tests.after)
    print(f"Training {options.product} on {len(wafers)} simulated wafers of {fab.dies:,} dies.", flush=True)
    train(wafers, out, replace(options, progress=True))


@contextmanager
def _presenting(url: httpx.URL, key: str, examples: list[DemoLot], folder: Path) -> Iterator[None]:
    """Posts from a thread once the service answers, since the service needs the main one for its signals."""
    stopped = threading.Event()

    def present() -> None:
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False) as client:
            client.timeout = httpx.Timeout(120)
            while not _is_listening(url):
                if stopped.wait(0.1):
                    return
            _post_all(client, examples, folder)
        print(f"\nOpen {url} and sign in with the key {key}\nCtrl-C stops the demo.", flush=True)

    def stop_on_failure(error: BaseException | None) -> None:
        if error and not stopped.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    with ThreadPoolExecutor(1) as thread:
        posting = thread.submit(present)
        posting.add_done_callback(lambda done: stop_on_failure(done.exception()))
        try:
            yield
        finally:
            stopped.set()
            with suppress(httpx.TransportError):  # The demo was stopped while it posted.
                posting.result()


def _is_listening(url: httpx.URL) -> bool:
    with suppress(OSError), socket.create_connection((url.host, url.port or 80), timeout=1):
        return True
    return False


@dataclass(frozen=True)
class Tally:
    planted: int = 0
    caught: int = 0
    healthy: int = 0
    lost: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def line(self, lot_key: str, remark: str) -> str:
        caught = f"{self.caught}/{self.planted} ({self.caught / self.planted:.0%})"
        return _COLUMNS.format(lot_key, remark, caught, f"{self.lost / self.healthy:.1%}")


def _post_all(client: httpx.Client, examples: list[DemoLot], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    print("\nThe data is SIMULATED, with planted defects that pass every test. Real wafers will differ.\n")
    print(_COLUMNS.format("Lot", "", "Defects caught", "Yield loss"))
    total, returned = Tally(), None
    for example in examples:
        lot_key = example.lot.wafers[0].lot_key
        reply = _post(client, (example.before or example.lot).wafers, folder / f"{lot_key}.parquet")
        if example.before:
            reply = _post(client, example.lot.wafers, folder / f"{lot_key}-hot.parquet", HOT)
        if example.reprobe is not None:
            _post(client, [example.reprobe], folder / f"{lot_key}-reprobe.parquet")
        defective = _defective(reply["dies"], example.lot.defects)
        tally = _tally(reply["dies"], defective)
        held = any(wafer["status"] == "hold" for wafer in reply["wafers"])
        print(tally.line(lot_key, example.remark + (": held" if held else "")), flush=True)
        total += tally
        if example.lot.defects[0].kind == "recurring":
            returned = returned or _record_return(client, defective)
    print(total.line("All", ""))
    print("\nYield loss is the share of the healthy, tester-passed dies that was screened.")
    if returned:
        print(f"One escape is recorded as a customer return; {client.base_url.join(returned)} lists its look-alikes.")


def _post(client: httpx.Client, wafers: list[Wafer], path: Path, product: str = PRODUCT) -> Any:
    write_die_table(wafers, path)
    reply = client.post(f"/v1/products/{product}/lots", content=path.read_bytes(), params={"filename": path.name})
    if reply.is_error:
        raise InputError(f"The service refused {path.name}: {reply.json()['detail']}")
    return reply.json()


def _defective(dies: list[Any], defects: list[Defect]) -> list[Any]:
    places = {(defect.wf_key, defect.die_x, defect.die_y) for defect in defects}
    return [die for die in dies if (die["wf_key"], die["die_x"], die["die_y"]) in places]


def _tally(dies: list[Any], defective: list[Any]) -> Tally:
    caught, screened = (sum(die["decision"] == "screen" for die in some) for some in (defective, dies))
    passed_tester = sum(die["decision"] != "fail" for die in dies)
    return Tally(len(defective), caught, passed_tester - len(defective), screened - caught)


def _record_return(client: httpx.Client, defective: list[Any]) -> str | None:
    """The page of the escape that came nearest to being screened."""
    escapes = [die for die in defective if die["decision"] == "pass"]
    if not escapes:
        return None
    page = "/wafers/{wafer_id}/dies/{die_row}".format_map(max(escapes, key=lambda die: die["score"]))
    client.post(f"/v1{page}/failures", json={"comment": "Simulated."}).raise_for_status()
    return page
