"""Prometheus metrics. Labels come from bounded sets: routes, statuses, kinds and stored models."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from primd.engine.cpu.jit.kernel import loaded_kernels
from primd.engine.resolved import ModelVersion
from primd.engine.session import Session
from primd.service.logs import Logs
from primd.service.scheduler.admission import Admission
from primd.service.scheduler.lanes import Lanes
from primd.service.statistics import Statistics

_BUCKETS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
_MODEL_LABELS = ("model", "version")


class _ModelSeries(NamedTuple):
    requests: dict[int, Counter]  # by status
    latency: Histogram
    kernel: Histogram


class Metrics(Collector):
    def __init__(self, session: Session, admission: Admission, lanes: Lanes, logs: Logs) -> None:
        self._session, self._admission, self._lanes = session, admission, lanes
        self._logs, self.statistics = logs, Statistics()
        self.received = self.sent = 0
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"primd_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"primd_{name}", text, labels, buckets=_BUCKETS, registry=registry)

        requests = counter("requests", "Requests answered.", "route", "status", "kind")
        latency = histogram(
            "request_seconds", "From a request's headers to its reply's last byte.", "route", "kind"
        )
        kernel = histogram("kernel_seconds", "The engine's time for one execution.", "kind")
        # Finding a series by its labels costs more than updating it.
        self.requests, self.latency = cache(requests.labels), cache(latency.labels)
        self.kernel = cache(kernel.labels)
        self._model_requests = counter(
            "model_requests", "Calls of a model.", *_MODEL_LABELS, "status"
        )
        self._model_histograms = [
            histogram(f"model_{name}", f"As primd_{name}, for calls of a model.", *_MODEL_LABELS)
            for name in ("request_seconds", "kernel_seconds")
        ]
        self._by_model: dict[ModelVersion, _ModelSeries] = {}

    def count_model_call(
        self, model: ModelVersion, status: int, seconds: float, kernel_seconds: float | None
    ) -> None:
        if (series := self._by_model.get(model)) is None:
            histograms = (x.labels(*model) for x in self._model_histograms)
            series = self._by_model[model] = _ModelSeries({}, *histograms)
        if status not in series.requests:
            series.requests[status] = self._model_requests.labels(*model, status)
        series.requests[status].inc()
        series.latency.observe(seconds)
        if kernel_seconds is not None:
            series.kernel.observe(kernel_seconds)

    def counted_models(self) -> list[ModelVersion]:
        return list({*self._by_model, *self.statistics.runs()})

    def forget_models(self, models: list[ModelVersion]) -> None:
        for model in models:
            self.statistics.forget(model)
        for model in self._by_model.keys() & models:
            for status in self._by_model.pop(model).requests:
                self._model_requests.remove(*model, status)
            for histogram in self._model_histograms:
                histogram.remove(*model)

    def collect(self) -> Iterator[Metric]:
        primitives, sequences = self._session.engine.cache, self._session.sequences
        for name, text, count in (
            ("cache_hits", "Primitives found compiled.", primitives.hits),
            ("cache_misses", "Primitives built.", primitives.misses),
            ("cache_evictions", "Primitives dropped for room.", primitives.evictions),
            ("received_bytes", "Bytes of request bodies, decompressed.", self.received),
            ("sent_bytes", "Bytes of reply bodies.", self.sent),
            ("log_lines_dropped", "Lines that the log's reader did not take.", self._logs.dropped),
        ):
            yield CounterMetricFamily(f"primd_{name}", text, count)
        for name, text, count in (
            ("cache_size", "Primitives in the cache.", len(primitives)),
            ("cache_bytes", "Packed weights and tables that they hold.", primitives.bytes),
            ("kernels", "Generated kernels that are loaded.", loaded_kernels()),
            (
                "requests_in_flight",
                "Requests admitted and not yet answered.",
                self._admission.requests,
            ),
            ("bytes_in_flight", "Memory reserved for them.", self._admission.bytes),
            ("sequences", "Sequences that have begun and not ended.", len(sequences)),
            ("state_bytes", "Their state, and the replies kept for retries.", sequences.bytes),
        ):
            yield GaugeMetricFamily(f"primd_{name}", text, count)
        text = "Runs of a model. A batch of calls is one."
        runs = CounterMetricFamily("primd_model_executions", text, labels=_MODEL_LABELS)
        for model, count in self.statistics.runs().items():
            runs.add_metric(model, count)
        yield runs
        queues = GaugeMetricFamily("primd_queue_depth", "Jobs waiting or running.", labels=["lane"])
        for lane in self._lanes.all:
            queues.add_metric([lane.name], lane.depth)
        yield queues
