from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.ledger.store import Ledger
from fairfill.model.durations import HOUR
from fairfill.runtime.engine import Engine
from fairfill.runtime.recorder import LedgerRecorder
from tests.support.simulated import EPOCH, queue_file


def serve_briefly(state, at, caught_up):
    with Ledger.open(state, None) as ledger, LedgerRecorder(ledger) as recorder:
        engine = Engine(Scheduler(parse_config(queue_file({"a": {}})).partition), recorder)
        engine.continue_from(ledger.take_over().last_seen)
        engine.now = lambda: at
        if caught_up:
            engine.resume()
        engine.apply()
    return engine.last_seen


def test_a_server_that_stops_before_it_has_caught_up_vouches_for_nothing(tmp_path):
    serve_briefly(tmp_path, EPOCH, caught_up=True)
    serve_briefly(tmp_path, EPOCH + 2 * HOUR, caught_up=False)

    assert serve_briefly(tmp_path, EPOCH + 3 * HOUR, caught_up=True) == EPOCH
