"""Keeps the garbage collector's pauses short. Walking all of a large cluster's books takes up to a second."""

import gc
import sys

# New objects to a young collection; young ones to a middle one; middle ones to a full one.
_YOUNG, _MIDDLE, _FULL = 50_000, 1, 140
_NEVER = 2**31 - 1
_GROWTH = 1.25


def tune_collector(young: int = _YOUNG) -> None:
    """A full collection is allowed only once memory has grown, because until then it has little to find."""
    blocks_after_full = 0

    def ration(phase: str, info: dict[str, int]) -> None:
        nonlocal blocks_after_full
        if phase == "stop":
            blocks = sys.getallocatedblocks()
            if info["generation"] == 2:
                blocks_after_full = blocks
            gc.set_threshold(young, _MIDDLE, _FULL if blocks >= _GROWTH * blocks_after_full else _NEVER)

    gc.freeze()
    gc.set_threshold(young, _MIDDLE, _FULL)
    gc.callbacks.append(ration)
