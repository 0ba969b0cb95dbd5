"""How far the driver's writes lag behind the core's decisions."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fairfill.kube.driver import KubernetesDriver


class DriverMetrics(Collector):
    def __init__(self, driver: KubernetesDriver) -> None:
        self._binder, self._events = driver.binder, driver.events

    def collect(self) -> Iterator[Metric]:
        binder, events = self._binder, self._events
        yield GaugeMetricFamily("fairfill_kube_bindings_waiting", "Placed pods not yet bound", binder.backlog)
        yield CounterMetricFamily("fairfill_kube_bindings_failed", "Placements given up", binder.failed)
        yield GaugeMetricFamily("fairfill_kube_events_waiting", "Events not yet written", events.backlog)
        yield CounterMetricFamily("fairfill_kube_events_dropped", "Events never written", events.dropped)
