"""Decides which labels have sums of their own: those with few values, such as a team but not a job's name.

A key is summed from when it is first seen until it has too many values, and then never again.
So the sums of a key are either whole or absent.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, json
from sqlalchemy import Connection, func, select

from fairfill.ledger import series
from fairfill.ledger.bulk import look_up, upsert
from fairfill.ledger.rows import digest, encode
from fairfill.ledger.schema import label_keys, label_sets, label_values, sums

MOST_KEYS = 500
MOST_VALUES = 2000
# Stands for a label whose value lists a task's summed keys. Its sums give the use that lacks a label.
KEYS = ""
# Jobs, StatefulSets, Kubeflow and Spark number their pods, which would give each pod a set of its own.
_NUMBERING = ("-index", "spark-exec-id")

Labels = dict[str, str]
decode_labels = json.Decoder(Labels).decode


class Labelled(Struct, gc=False):
    id: str = ""
    labels: Labels = {}


class _Owner(Struct, gc=False):
    spec: Labelled | None = None
    task: Labelled | None = None


_decode_owner = json.Decoder(_Owner).decode


def owner(stored: str | None) -> Labelled:
    """The id and labels in a stored application or interval."""
    found = _decode_owner(stored or "{}")
    return found.spec or found.task or Labelled()


def of_task(app: Labels, detail: str | None) -> Labels:
    own = owner(detail).labels
    return app if own == app else app | {key: value for key, value in own.items() if value}


def are_summed(connection: Connection, keys: Iterable[str]) -> bool:
    known = _known_keys(connection)
    # While there is room for more keys, one that is missing has not been seen.
    return all(
        known.get(digest(key), len(known) < MOST_KEYS) and not key.endswith(_NUMBERING) for key in keys
    )


def values_of(connection: Connection, key: str) -> dict[int, str]:
    query = select(*label_values.c["id", "value"]).where(label_values.c.label == digest(key))
    return {number: json.decode(text, type=str) for number, text in connection.execute(query)}


def sets(connection: Connection, set_ids: Iterable[int]) -> dict[int, Labels]:
    stored = look_up(connection, label_sets, "labels", [(each,) for each in set_ids])
    return {set_id: decode_labels(text) for (set_id,), text in stored.items()}


def without(connection: Connection, key: str) -> set[int]:
    """The values of `KEYS` that do not list the key."""
    return {number for number, keys in values_of(connection, KEYS).items() if key not in json.decode(keys)}


def store_sets(connection: Connection, seen: Sequence[Labels]) -> list[int]:
    """Store the part of each that is summed, and give its id."""
    summed = _admit(connection, seen)
    parts = [tuple((key, value) for key, value in each.items() if value and key in summed) for each in seen]
    texts = {part: encode(dict(sorted(part))) for part in set(parts)}
    ids = {part: digest(text) for part, text in texts.items()}
    upsert(connection, label_sets, list({(ids[part], text) for part, text in texts.items()}), "false")
    return [ids[part] for part in parts]


def lines_of(connection: Connection, set_ids: Iterable[int]) -> dict[int, list[tuple[str, int]]]:
    """For each stored set, the keys and ids of the values that its use is summed under."""
    known, lines, key_lists = _known_keys(connection), {}, set()
    for set_id, stored in sets(connection, set_ids).items():
        labels = {key: value for key, value in stored.items() if known[digest(key)]}
        labels[KEYS] = encode(list(labels))
        key_lists.add(labels[KEYS])
        lines[set_id] = [(key, digest(value)) for key, value in labels.items()]
    _store_values(connection, {KEYS: key_lists})
    return lines


def _admit(connection: Connection, seen: Sequence[Labels]) -> set[str]:
    """Note the keys and values, and give those keys that are still summed."""
    values: dict[str, set[str]] = defaultdict(set)
    for labels in seen:
        for key, value in labels.items():
            if key and value and not key.endswith(_NUMBERING):
                values[key].add(value)
    known = _known_keys(connection)
    fresh = [digest(key) for key in values if digest(key) not in known][: MOST_KEYS - len(known)]
    upsert(connection, label_keys, [(number, True) for number in fresh], "false")
    known |= dict.fromkeys(fresh, True)

    summed = {digest(key): key for key in values if known.get(digest(key))}
    _store_values(connection, {key: values[key] for key in summed.values()})
    label = label_values.c.label
    crowded = select(label).where(label.in_(summed)).group_by(label).having(func.count() > MOST_VALUES)
    for number in connection.scalars(crowded).all():
        key = summed.pop(number)
        connection.execute(label_keys.update().where(label_keys.c.id == number).values(summed=False))
        connection.execute(label_values.delete().where(label == number))
        connection.execute(sums.delete().where(sums.c.series == series.by_label(key).id))
    return set(summed.values())


def _store_values(connection: Connection, values: Mapping[str, set[str]]) -> None:
    found = [(digest(key), digest(value), encode(value)) for key in values for value in values[key]]
    upsert(connection, label_values, found, "false")


def _known_keys(connection: Connection) -> dict[int, bool]:
    return dict(connection.execute(select(*label_keys.c["id", "summed"])).all())
