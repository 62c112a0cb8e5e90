"""What Prometheus scrapes. No label names a lot, a wafer, a die or a test, and no client can make up a label."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from http import HTTPMethod
from statistics import fmean, median
from typing import get_args

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from waferscreen.screening.holds import HoldCause
from waferscreen.screening.summary import WaferSummary

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160)
_RECENT_LOTS = 3
_RECENT_WAFERS = 25
# Figures of fewer dies are mostly chance.
_MIN_SCORED_DIES = 50


class Metrics:
    CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(namespace="waferscreen", registry=self._registry)
        self._products = _Products(self._expect)
        self._registry.register(self._products)
        self._requests = self._counter("http_requests", "Requests answered.", "method", "route", "status")
        self._request_seconds = self._histogram("http_request_seconds", "Time to answer.", "method", "route")
        self.in_flight = self._gauge("http_requests_in_flight", "Requests being answered.")
        self._stage_seconds = self._histogram("stage_seconds", "Time in each stage of a lot.", "stage")
        self._in_work = self._gauge("lots_in_work", "Lots being screened.")
        self._work_limit = self._gauge("lots_in_work_limit", "Lots that may be screened at once.")
        self._wafers = self._counter("wafers", "Wafer revisions stored.", "product", "status")
        self._holds = self._counter("holds", "Held wafer revisions, by cause.", "product", "cause")
        self._dies = self._counter("dies", "Dies in those revisions.", "product", "decision")
        self._screens = self._counter("model_screens", "Dies that the model screened.", "product")
        self._expected = self._counter("expected_screens", "Screens that the target yield allows.", "product")
        self._stray = self._counter("stray_unscored_dies", "Unscored dies of wafers held for them.", "product")
        self._turned_bad = self._counter("dies_turned_bad", "Good on an issued map, and no longer.", "product")

    def render(self) -> bytes:
        # Collectors run in the order of registration, so a new product's counters are in its first scrape.
        return prometheus.generate_latest(self._registry)

    def stage(self, name: str) -> AbstractContextManager[object]:
        return self._stage_seconds.labels(name).time()

    def answered(self, method: str, route: str, status: int, seconds: float) -> None:
        """`route` is the template, not the path. A request that ended with no reply, status 0, counts as a 500."""
        method = method if method in HTTPMethod.__members__ else "other"
        self._requests.labels(method, route, status or 500).inc()
        self._request_seconds.labels(method, route).observe(seconds)

    def watch_capacity(self, in_work: Callable[[], float], limit: float) -> None:
        self._in_work.set_function(in_work)
        self._work_limit.set(limit)

    def watch_models(self, active: Callable[[], Mapping[str, str]]) -> None:
        """`active` gives each product's model version, and is called at each scrape."""
        self._products.active = active

    def observe(self, product: str, summary: WaferSummary) -> None:
        """Count a new revision of a wafer."""
        self._expect(product)
        self._wafers.labels(product, summary.status).inc()
        causes = {hold.cause for hold in summary.holds}
        for cause in causes:
            self._holds.labels(product, cause).inc()
        dies = {
            "pass": summary.passed,
            "screen": summary.screened,
            "fail": summary.failed,
            "unscored": summary.unscored,
        }
        for decision, count in dies.items():
            self._dies.labels(product, decision).inc(count)
        scored = summary.passed + summary.screened
        self._screens.labels(product).inc(summary.loss["model"])
        self._expected.labels(product).inc(scored * (1 - summary.target_yield))
        self._stray.labels(product).inc(summary.unscored if "unscored" in causes else 0)
        if scored >= _MIN_SCORED_DIES:
            self._products.remember(product, summary)

    def turned_bad(self, product: str, dies: int) -> None:
        self._turned_bad.labels(product).inc(dies)

    def _expect(self, product: str) -> None:
        """Start a product's counters at zero: Prometheus sees no increase in a series' first sample."""
        for counter in (self._screens, self._expected, self._stray, self._turned_bad):
            counter.labels(product)
        for counter, values in (
            (self._wafers, ("ok", "hold")),
            (self._holds, get_args(HoldCause)),
            (self._dies, ("pass", "screen", "fail", "unscored")),
        ):
            for value in values:
                counter.labels(product, value)

    def _counter(self, name: str, text: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(f"waferscreen_{name}", text, labels, registry=self._registry)

    def _gauge(self, name: str, text: str) -> prometheus.Gauge:
        return prometheus.Gauge(f"waferscreen_{name}", text, registry=self._registry)

    def _histogram(self, name: str, text: str, *labels: str) -> prometheus.Histogram:
        return prometheus.Histogram(f"waferscreen_{name}", text, labels, registry=self._registry, buckets=_SECONDS)


class _Products(Collector):
    """Each product's model, and its drift over the last few lots, however fast or slowly they come."""

    def __init__(self, expect: Callable[[str], None]) -> None:
        self.active: Callable[[], Mapping[str, str]] = dict
        self._expect = expect
        self._lock = threading.Lock()
        self._recent: defaultdict[tuple[str, str], dict[object, dict[str, WaferSummary]]] = defaultdict(dict)

    def remember(self, product: str, summary: WaferSummary) -> None:
        with self._lock:
            lots = self._recent[product, summary.model_version]
            # A table with no lot column is a lot of its own.
            wafers = lots.setdefault(summary.lot_key or object(), {})
            wafers[summary.wf_key] = summary
            if len(wafers) > _RECENT_WAFERS:
                del wafers[next(iter(wafers))]
            if len(lots) > _RECENT_LOTS:
                del lots[next(iter(lots))]

    def collect(self) -> Iterator[Metric]:
        active = self._active()
        info = GaugeMetricFamily("waferscreen_model_info", "The active model.", labels=("product", "version"))
        for product, version in active.items():
            self._expect(product)
            info.add_metric((product, version), 1)
        yield info
        with self._lock:
            # A new model starts with a clean slate.
            recent = {
                product: [list(wafers.values()) for wafers in lots.values()]
                for (product, version), lots in self._recent.items()
                if active.get(product, version) == version
            }
        for figure in ("input_drift", "score_drift", "site_imbalance"):
            gauge = GaugeMetricFamily(f"waferscreen_{figure}", "Median of the last three lots.", labels=("product",))
            for product, lots in recent.items():
                means = [fmean(getattr(wafer, figure) or 0.0 for wafer in wafers) for wafers in lots]
                gauge.add_metric((product,), median(means + [0.0] * (_RECENT_LOTS - len(means))))
            yield gauge

    def _active(self) -> Mapping[str, str]:
        try:
            return self.active()
        except Exception:
            # The other metrics matter most while the database is down.
            logging.getLogger(__name__).warning("The active models could not be read for the metrics.")
            return {}
