"""What comes out of the core, for a driver to carry out."""

from msgspec import Struct

from fairfill.model.specs import TaskSpec


class Place(Struct, frozen=True, gc=False):
    """The room is booked. Answer with `Started`, `StartFailed` or `Ended`."""

    task: TaskSpec
    node: str


class Evict(Struct, frozen=True, gc=False):
    """The task keeps its room until it is gone. Answer with `Ended` or `EvictionFailed`."""

    task: TaskSpec
    node: str
    cause: str


class Refuse(Struct, frozen=True, gc=False):
    """The task will never run, and the core has forgotten it."""

    task: TaskSpec
    reason: str  # ApplicationRejected, ResourceReservationTimeout or ApplicationFailed.
    message: str


Decision = Place | Evict | Refuse
