"""Stands in for NVML on a machine with five GPUs, of which the second has fallen off the bus."""

NVML_ERROR_LIBRARY_NOT_FOUND = 12


class NVMLError(Exception):
    value = 15


def nvmlInit():
    pass


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return 5


def nvmlDeviceGetHandleByIndex(index):
    if index == 1:
        raise NVMLError("GPU is lost")
    return index


def nvmlDeviceGetUUID(handle):
    return f"GPU-{handle}abc"
