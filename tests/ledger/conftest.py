import pytest

from fairfill.ledger.store import Ledger
from tests.support.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """The arguments of `Ledger.open`."""
    return tmp_path / "state", request.getfixturevalue(
        "postgres_url"
    ) if request.param == "postgres" else None


@pytest.fixture
def ledger(place):
    with Ledger.open(*place) as opened:
        opened.take_over()
        yield opened
