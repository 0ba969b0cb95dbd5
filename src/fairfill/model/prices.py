"""What resources cost."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import asdict

from fairfill.model.durations import HOUR
from fairfill.model.records import UsageKind
from fairfill.model.resources import LENT, VCORE

LENT_FROM = {lent: resource for resource, lent in LENT.items()}
GIB = 2**30


class Factors(Struct, frozen=True, forbid_unknown_fields=True):
    """What share of the price these kinds of use are charged."""

    borrowed: Decimal = Decimal(1)
    preempted: Decimal = Decimal(1)
    held: Decimal = Decimal(1)


class Prices(Struct, forbid_unknown_fields=True, rename="camel"):
    """By the hour, for a core, a GiB or one of anything else. A resource with no price is free."""

    per_hour: dict[str, Decimal] = {}
    instance_types: dict[str, dict[str, Decimal]] = {}
    factors: Factors = Factors()
    currency: str = ""

    def __post_init__(self) -> None:
        tables = (self.per_hour, *self.instance_types.values(), asdict(self.factors))
        if not all(is_price(number) for table in tables for number in table.values()):
            raise ValueError("prices and factors must be from 0 to 10^12, with at most 30 decimal places")

    def name_for(self, instance_type: str) -> str | None:
        """How the prices spell that type, if they name it. Case and the kind of separator do not matter."""
        if instance_type in self.instance_types:
            return instance_type
        return next((name for name in self.instance_types if plain(name) == plain(instance_type)), None)

    def on(self, instance_type: str) -> dict[str, Decimal]:
        name = self.name_for(instance_type)
        return self.per_hour if name is None else self.per_hour | self.instance_types[name]

    def of(self, instance_type: str, kind: str, resource: str) -> Fraction:
        """The price of one resource-nanosecond."""
        own = LENT_FROM.get(resource, resource)
        price = Fraction(self.on(instance_type).get(own, 0))
        if own != resource:
            price *= Fraction(self.factors.borrowed)
        if kind != UsageKind.USED:
            price *= Fraction(getattr(self.factors, kind))
        return price / (billing_unit(own) * HOUR)


@lru_cache(maxsize=4096)
def plain(instance_type: str) -> str:
    return re.sub(r"[-_.\s]+", ".", instance_type.strip().lower())


def is_price(number: Decimal) -> bool:
    return number.is_finite() and 0 <= number <= 10**12 and abs(int(number.as_tuple().exponent)) <= 30


def billing_unit(resource: str) -> int:
    """How much of the resource makes one core, one GiB or one piece."""
    if LENT_FROM.get(resource, resource) == VCORE:
        return 1000
    return GIB if resource.endswith(("memory", "storage")) or resource.startswith("hugepages-") else 1
