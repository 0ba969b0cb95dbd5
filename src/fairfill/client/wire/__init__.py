"""The API's JSON. Times and durations are nanoseconds, and a field at its default is left out."""

from msgspec import Struct

PARTITION = "default"
# What YuniKorn reports as the priority of something that has no waiting task.
NO_PRIORITY = -(2**31)
# On a list that lacks finished applications because the ledger is away. Its value says why.
INCOMPLETE_HEADER = "Fairfill-Incomplete"


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Error(Struct):
    status_code: int
    message: str
    description: str
