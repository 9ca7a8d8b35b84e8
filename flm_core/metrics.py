"""Prometheus metrics."""

from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from .scheduling.pool import status_of
from .scheduling.stream import Usage
from .service import Service

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320)


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        counter = partial(Counter, registry=registry)
        seconds = partial(Histogram, buckets=_SECONDS, registry=registry)
        self.requests = counter("flm_requests", "Requests answered.", ["route", "status"])
        self.request_seconds = seconds("flm_request_seconds", "From the headers to the end.", ["route"])
        self.pictures = counter("flm_pictures", "Frames and pictures received.", ["model"])
        self._first_token = seconds(
            "flm_first_token_seconds", "From the headers to the first token.", ["model"]
        )
        self._tokens = counter("flm_tokens", "Tokens; prompt includes cached.", ["model", "kind"])
        self._views = counter("flm_views", "Views of pictures; encoded includes reused.", ["model", "kind"])

    def count_usage(self, model: str, usage: Usage, arrived: float, *, tokens: bool) -> None:
        prompt = usage.prompt
        self._views.labels(model, "encoded").inc(prompt.views_encoded)
        self._views.labels(model, "cached").inc(prompt.views_cached)
        self._views.labels(model, "reused").inc(prompt.views_reused)
        if tokens:
            self._tokens.labels(model, "prompt").inc(prompt.total if usage.began else 0)
            self._tokens.labels(model, "cached").inc(prompt.cached)
            self._tokens.labels(model, "completion").inc(usage.completion_tokens)
        if usage.first_token:
            self._first_token.labels(model).observe(usage.first_token - arrived)

    def collect(self) -> Iterator[Metric]:
        """What is read at the moment of asking."""
        service = self._service
        for state, count in service.scheduler.counts().items():
            yield GaugeMetricFamily(f"flm_requests_{state}", f"Requests {state} now.", count)
        yield GaugeMetricFamily("flm_ready", "1 if the served model can answer.", service.ready)
        yield GaugeMetricFamily(
            "flm_held_bytes", "Bodies and pixels of requests.", service.admission.held_bytes
        )
        yield GaugeMetricFamily(
            "flm_frame_store_bytes", "Pixels kept for frame ids.", service.frames.held_bytes
        )
        labels = ["model", "cache"]
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {
            "bytes": GaugeMetricFamily("flm_cache_bytes", "Size of a cache.", labels=labels),
            "hits": CounterMetricFamily("flm_cache_hits", "Look-ups that a cache answered.", labels=labels),
            "misses": CounterMetricFamily("flm_cache_misses", "Look-ups that it did not.", labels=labels),
        }
        for model in service.pool.loaded:
            caches = status_of(model).get("caches")
            for cache, figures in caches.items() if isinstance(caches, Mapping) else ():
                for key, family in families.items():
                    family.add_metric([model.name, cache], figures.get(key, 0))
        yield from families.values()
