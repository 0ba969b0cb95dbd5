import pytest

from tests.support.simulated import Cluster


@pytest.fixture
def cluster():
    return Cluster()
