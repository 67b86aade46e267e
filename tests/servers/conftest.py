import pytest

from tests.servers.front_ends import FrontEnds
from tests.support.engine import engines

engine = pytest.fixture(engines)


@pytest.fixture
def front_ends(tmp_path_factory, engine):
    """They end before the engines behind them."""
    started = FrontEnds(tmp_path_factory.mktemp("servers"))
    yield started
    started.close()
