"""Who is calling the API, and what they may see."""

from typing import Protocol

from msgspec import Struct

ANY_NODE = "*"


class Caller(Struct, frozen=True):
    user: str
    groups: tuple[str, ...] = ()
    sees_all: bool = False  # Otherwise only the applications and usage of `user`.
    reports_for: str = ""  # The node whose agent this is, or ANY_NODE.
    peer: str = ""  # The address of one who reads without a token, so that each has limits of their own.

    def sees(self, user: str) -> bool:
        return self.sees_all or user == self.user


class AccessUnavailable(Exception):
    """The token could not be checked just now. The caller is told to try again, and is never let in."""


class Access(Protocol):
    async def identify(self, token: str) -> Caller | None:
        """None when the token is not valid. It is called for every request, so it caches what is slow."""
