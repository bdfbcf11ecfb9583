"""The server's Prometheus metrics."""

from collections.abc import Callable, Iterator

import prometheus_client
from fastapi import Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from graphsage.live.drift import WINDOW_ROWS
from graphsage.live.session import LiveSession
from graphsage.serve.maintenance import Maintenance

_LATENCY_BUCKETS_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


class ServerMetrics:
    """The metrics of the requests, the process and the graph, in a registry of their own so that apps can coexist."""

    def __init__(self, session: LiveSession, maintenance: Maintenance, get_pending_count: Callable[[], int]) -> None:
        self._registry = prometheus_client.CollectorRegistry()
        self.request_count = prometheus_client.Counter(
            "graphsage_requests", "Requests, by route and status.", ["route", "status"], registry=self._registry
        )
        self.latency = prometheus_client.Histogram(
            "graphsage_request_seconds",
            "Request latency, by route.",
            ["route"],
            registry=self._registry,
            buckets=_LATENCY_BUCKETS_SECONDS,
        )
        queue_length = prometheus_client.Gauge(
            "graphsage_waiting_requests", "Requests that are queued or running.", registry=self._registry
        )
        queue_length.set_function(get_pending_count)
        prometheus_client.ProcessCollector(registry=self._registry)
        prometheus_client.PlatformCollector(registry=self._registry)
        prometheus_client.GCCollector(registry=self._registry)
        self._registry.register(_GraphCollector(session, maintenance))

    def create_response(self) -> Response:
        """Return the current values in Prometheus's text format."""
        content = prometheus_client.generate_latest(self._registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)


class _GraphCollector(Collector):
    """Measures the drift of each input column when the metrics are requested."""

    def __init__(self, session: LiveSession, maintenance: Maintenance) -> None:
        self._session = session
        self._maintenance = maintenance

    def collect(self) -> Iterator[Metric]:
        window = f"in the last {WINDOW_ROWS} rows of updates and queries"
        labels = ["table", "column"]
        blank = GaugeMetricFamily("graphsage_blank_ratio", f"Share of blank values {window}.", labels=labels)
        unseen = GaugeMetricFamily("graphsage_unseen_ratio", f"Share of unseen values {window}.", labels=labels)
        for drift in self._session.measure_drift():
            blank.add_metric([drift.table, drift.column], drift.blank_ratio)
            unseen.add_metric([drift.table, drift.column], drift.unseen_ratio)
        yield blank
        yield unseen
        yield CounterMetricFamily(
            "graphsage_compactions", "Compactions of the state.", value=self._maintenance.compaction_count
        )
