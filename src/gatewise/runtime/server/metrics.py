"""What `/metrics` reports. No label comes from a client, so their number is fixed."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self, live_sequences: Callable[[], float]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "gatewise_requests",
            "Inference requests, by HTTP status.",
            ["status"],
            registry=registry,
        )
        self.seconds = Histogram(
            "gatewise_request_seconds",
            "From an inference request's arrival to its answer.",
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        self.rows = Counter("gatewise_rows", "Rows in answered requests.", registry=registry)
        self.warnings = Counter(
            "gatewise_warnings", "Warnings about inputs, sent with answers.", registry=registry
        )
        sequences = Gauge("gatewise_sequences", "Live sequences.", registry=registry)
        sequences.set_function(live_sequences)
