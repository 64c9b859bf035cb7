"""A gateway's figures for Prometheus. No label's value comes from a client."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from raycxr.evaluation.drift import WINDOW, Reference, Signal, signals
from raycxr.serving.schema import Answer

_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_SCORES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


class Monitor:
    """Each series names its gateway, since a scrape reaches only one of several."""

    def __init__(self, gateway: str) -> None:
        self.gateway, self.registry = gateway, CollectorRegistry()

        def counter(name: str, meaning: str, label: str) -> Counter:
            return Counter(name, meaning, ["gateway", label], "raycxr", registry=self.registry)

        def histogram(name: str, meaning: str, labels: list[str], buckets: tuple) -> Histogram:
            labels = ["gateway", *labels]
            return Histogram(
                name, meaning, labels, "raycxr", registry=self.registry, buckets=buckets
            )

        self._answers = counter("answers", "Images answered.", "model")
        self._abstentions = counter("abstentions", "Answers without a yes or no.", "model")
        self._refusals = counter("refusals", "Requests refused.", "error")
        self._swaps = counter("swaps", "New bundles, taken or refused.", "outcome")
        self._seconds = histogram(
            "stage_seconds", "Latency, waiting included.", ["stage"], _SECONDS
        )
        self._scores = histogram(
            "probability", "Without abstentions.", ["model", "finding"], _SCORES
        )
        self.under_way = Gauge(
            "raycxr_under_way", "Images in the queue.", ["gateway"], registry=self.registry
        ).labels(gateway)
        self._alarms = Gauge(
            "raycxr_drift_alarm",
            "1 while the latest answers are unlike those on the validation images.",
            ["gateway", "model", "signal", "finding"],
            registry=self.registry,
        )
        self._model, self._reference = "", Reference(images=0, patients=0, findings={})
        self._latest: deque[tuple[list[float], bool, float]] = deque(maxlen=WINDOW)

    def watch(self, model: str, reference: Reference) -> None:
        """Look for drift in this model's answers from now on."""
        self._model, self._reference = model, reference
        self._latest.clear()

    def drift(self) -> list[Signal]:
        probabilities, abstained, novelty = (
            np.array([it[part] for it in self._latest]) for part in range(3)
        )
        return signals(probabilities, abstained, novelty, self._reference)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds.labels(self.gateway, stage).observe(time.perf_counter() - started)

    def answered(self, answer: Answer) -> None:
        self._answers.labels(self.gateway, answer.model).inc()
        self._abstentions.labels(self.gateway, answer.model).inc(bool(answer.abstained))
        if answer.model == self._model:
            probabilities = [it.probability for it in answer.findings.values()]
            self._latest.append((probabilities, bool(answer.abstained), answer.novelty or np.nan))
        if not answer.abstained:
            for name, finding in answer.findings.items():
                self._scores.labels(self.gateway, answer.model, name).observe(finding.probability)

    def refused(self, error: str) -> None:
        self._refusals.labels(self.gateway, error).inc()

    def swapped(self, outcome: str) -> None:
        self._swaps.labels(self.gateway, outcome).inc()

    def text(self) -> bytes:
        self._alarms.clear()
        for it in self.drift():
            self._alarms.labels(self.gateway, self._model, it.kind, it.finding).set(it.is_alarm)
        return generate_latest(self.registry)
