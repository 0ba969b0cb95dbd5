"""Keeps the garbage collector from walking a large cluster's books, which stops everything for a while."""

import gc
import sys

GROWTH = 1.25
# Few young collections to a middle one, which must walk all that they have left.
_YOUNG_TO_MIDDLE, _MIDDLE_TO_FULL, _NEVER = 1, 140, 2**31 - 1


class FullCollections:
    """For `gc.callbacks`. Python collects in full once enough objects have grown old, even if they are gone.

    Cycles that are garbage take memory, so here it does so only once memory has grown.
    """

    def __init__(self) -> None:
        self._blocks = 0  # In use after the last one.

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop":
            blocks = sys.getallocatedblocks()
            if info["generation"] == 2:
                self._blocks = blocks
            middle_to_full = _MIDDLE_TO_FULL if blocks > GROWTH * self._blocks else _NEVER
            gc.set_threshold(gc.get_threshold()[0], _YOUNG_TO_MIDDLE, middle_to_full)
