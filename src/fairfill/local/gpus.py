"""The machine's NVIDIA GPUs, and which of them are free."""

import logging
import os
from collections.abc import Iterable

import pynvml  # type: ignore[import-untyped]

log = logging.getLogger(__name__)


def find_gpus() -> list[str]:
    """By UUID, because NVML and CUDA may number the same devices differently."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            log.warning("No GPUs are offered, because NVML says: %s", error)
        return []
    found = {}
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            found[str(index)] = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError as error:
            log.warning("GPU %d is not offered, because NVML says: %s", index, error)
    pynvml.nvmlShutdown()

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(found.values())
    names = {name.strip() for name in visible.split(",")}
    prefixes = tuple(name for name in names if name.startswith("GPU-"))
    return [uuid for index, uuid in found.items() if index in names or uuid.startswith(prefixes)]


class GpuPool:
    def __init__(self, devices: list[str]) -> None:
        self.devices = devices
        self._taken: set[str] = set()

    def take(self, count: int) -> tuple[str, ...]:
        """The core has booked them, so there are enough."""
        chosen = tuple(device for device in self.devices if device not in self._taken)[:count]
        self.keep(chosen)
        return chosen

    def keep(self, devices: Iterable[str]) -> None:
        self._taken.update(devices)

    def give_back(self, devices: Iterable[str]) -> None:
        self._taken.difference_update(devices)
