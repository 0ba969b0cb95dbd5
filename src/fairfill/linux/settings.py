"""Brings knobs to their planned values, and can put every one back, even after being killed halfway."""

import errno
import logging
import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from fairfill.colocation.knobs import IDLE, Baseline, Knob, Plan
from fairfill.colocation.policy import Control
from fairfill.linux.cgroups import Tree
from fairfill.linux.files import UNREADABLE, replace
from fairfill.linux.knobs import path_of, read_knob, weight_after_idle, write_knob

log = logging.getLogger(__name__)

Key = tuple[str, Knob]
Plans = dict[str, Callable[[Baseline], Plan]]


class Held(msgspec.Struct, array_like=True, gc=False):
    """A knob that we changed. Any value but `ours` is someone else's wish, and the one to go back to."""

    group: str
    knob: Knob
    control: Control
    original: int
    ours: tuple[int, ...]  # While a write is under way, each value that it may leave behind.


class Failure(msgspec.Struct, frozen=True):
    control: Control
    message: str
    denied: bool


class _Change(msgspec.Struct):
    scope: str
    held: Held
    value: int
    restores: bool


class Settings:
    """A scope is a set of knobs that is planned together, such as one pod's."""

    def __init__(self, tree: Tree, journal: Path) -> None:
        self.failures: dict[str, list[Failure]] = {}
        self._tree = tree
        self._journal = journal
        self._held: dict[str, dict[Key, Held]] = {}
        try:
            saved = msgspec.json.decode(journal.read_bytes(), type=dict[str, list[Held]])
            self._held = {scope: {(h.group, h.knob): h for h in each} for scope, each in saved.items()}
        except FileNotFoundError:
            pass
        except msgspec.DecodeError as error:
            log.warning("%s is damaged, so settings made earlier cannot be restored: %s", journal, error)

    @property
    def scopes(self) -> set[str]:
        return self._held.keys() | self.failures.keys()

    def restore_all(self) -> None:
        self.reconcile(dict.fromkeys(self.scopes, nothing))

    def reconcile(self, plans: Plans) -> None:
        changes = [change for scope, plan in plans.items() for change in self._compare(scope, plan)]
        if changes:
            self._carry_out(changes)
        for scope in plans:
            if not self._held[scope]:
                del self._held[scope]

    def _compare(self, scope: str, make_plan: Callable[[Baseline], Plan]) -> list[_Change]:
        self.failures.pop(scope, None)
        mine = self._held.setdefault(scope, {})
        seen: dict[Key, int | None] = {}

        def baseline(group: str, knob: Knob) -> int | None:
            key = group, knob
            if key not in seen:
                seen[key] = read_knob(self._tree, group, knob)
                if key in mine and seen[key] not in mine[key].ours and not self._is_hidden(key, seen[key]):
                    del mine[key]
            return mine[key].original if key in mine else seen[key]

        plan, changes = make_plan(baseline), []
        for key in [*plan, *(mine.keys() - plan.keys())]:
            original, current = baseline(*key), seen[key]
            if original is None or current is None:
                if key[1] is not Knob.OOM_SCORE and (key in plan or key in mine):  # It may have no process.
                    control = plan[key][1] if key in plan else mine[key].control
                    self._fail(scope, control, key, OSError(0, "cannot be read"))
            elif key in plan or key in mine:
                value, control = plan.get(key) or (original, mine[key].control)
                unfinished = key in mine and len(mine[key].ours) > 1
                if value != current or unfinished:
                    ours: tuple[int, ...] = (current, value)
                    if key[1] is Knob.WEIGHT and current == IDLE:
                        ours += (weight_after_idle(self._tree),)
                    mine[key] = Held(*key, control, original, ours)
                    changes.append(_Change(scope, mine[key], value, restores=value == original))
        return changes

    def _is_hidden(self, key: Key, seen: int | None) -> bool:
        """A file that cannot be read for now may well still hold our value."""
        return seen is None and os.path.exists(path_of(self._tree, *key))

    def _carry_out(self, changes: list[_Change]) -> None:
        try:
            self._save()
        except OSError as error:
            # What is not on record could not be undone after a crash. Undoing needs no record.
            for change in (change for change in changes if not change.restores):
                failure = Failure(change.held.control, f"{self._journal}: {error.strerror}", denied=False)
                self.failures.setdefault(change.scope, []).append(failure)
            changes = [change for change in changes if change.restores]
        # The kernel wants a burst under its quota, and on v1 a quota under its parent's. Whichever way
        # the values move, some order of writes is accepted, and trying the refused ones again finds it.
        while changes:
            refused = [(change, refusal) for change in changes if (refusal := self._write(change))]
            if len(refused) == len(changes):
                for change, refusal in refused:
                    self._fail(
                        change.scope, change.held.control, (change.held.group, change.held.knob), refusal
                    )
                break
            changes = [change for change, _ in refused]
        try:
            self._save()
        except OSError as error:
            log.debug("cannot tidy %s: %s", self._journal, error)

    def _write(self, change: _Change) -> OSError | None:
        held = change.held
        try:
            write_knob(self._tree, held.group, held.knob, change.value)
        except UNREADABLE as error:
            return error if isinstance(error, OSError) else OSError(0, "cannot be read")
        found = read_knob(self._tree, held.group, held.knob)
        if found is None:
            return None  # It stays on record as unfinished.
        if found != change.value:
            return OSError(0, f"reads {found} after {change.value} was written")
        held.ours = (change.value,)
        if change.restores:
            del self._held[change.scope][held.group, held.knob]
        return None

    def _fail(self, scope: str, control: Control, key: Key, error: OSError) -> None:
        path = path_of(self._tree, *key)
        if os.path.isdir(os.path.dirname(path)):  # A group that has gone needs nothing.
            where = f"oom_score_adj of the processes in {key[0]}" if key[1] is Knob.OOM_SCORE else path
            denied = isinstance(error, PermissionError) or error.errno == errno.EROFS
            self.failures.setdefault(scope, []).append(Failure(control, f"{where}: {error.strerror}", denied))

    def _save(self) -> None:
        held = {scope: list(each.values()) for scope, each in self._held.items() if each}
        replace(self._journal, msgspec.json.encode(held))


def nothing(_: Baseline) -> Plan:
    return {}
