import gc

import evalkit
from evalkit.execution.calls import TrialModel


def test_a_finished_trial_is_freed_without_a_collection(cli, serve, monkeypatch):
    """It holds its conversation, and what lives long waits for a full collection."""
    monkeypatch.setenv("EVALKIT_CACHE_DIR", cli.variables["EVALKIT_CACHE_DIR"])
    server = serve(lambda asked: "Answer: 1")
    gc.collect()
    gc.disable()
    try:
        before = sum(type(it) is TrialModel for it in gc.get_objects())
        evalkit.run(cli.sums(3), base_url=server.url, output=cli.folder / "run")
        after = sum(type(it) is TrialModel for it in gc.get_objects())
    finally:
        gc.enable()
    assert (len(server.requests), after) == (3, before)
