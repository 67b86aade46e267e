import errno
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalkit.core.errors import StopRun, UsageError
from evalkit.core.messages import Image, Message
from evalkit.core.results import Attempt, Grade
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import Manifest
from evalkit.store.trials import TrialKey
from evalkit.store.writer import open_for_writing


def opened(path):
    return open_for_writing(Path(path), Manifest(label="x", model="x", created=0))


def store(run, task, reply):
    log = run.new_try(key := TrialKey("row", task, "digest", 0))
    log.add_message("model", Message("assistant", reply))
    log.attempted(Attempt(reply), "a")
    log.graded(Grade(1.0), "g")
    run.save_manifest()
    return key


@settings(max_examples=40)
@given(st.lists(st.text(), min_size=1, max_size=4), st.floats(0, 1))
def test_a_log_cut_anywhere_keeps_each_whole_record_and_takes_more(replies, share):
    with tempfile.TemporaryDirectory() as path:
        with opened(path) as run:
            keys = [store(run, str(number), reply) for number, reply in enumerate(replies)]
        log = Path(path, "trials.jsonl")
        log.write_bytes(kept := log.read_bytes()[: int(log.stat().st_size * share)])
        with opened(path) as run:
            keys.append(store(run, "new", "later"))
        run, whole = RunFolder(Path(path)), kept.count(b"\n")
        attempts = [run.attempt(run.trials[key]).reply for key in keys if key in run.trials]
        assert attempts == [*replies[: (whole + 1) // 2], "later"]
        assert sum(bool(trial.grades) for trial in run.trials.values()) == whole // 2 + 1


def test_a_write_that_fills_the_disk_leaves_no_half_record(tmp_path, monkeypatch):
    """Reported elsewhere: a full disk makes earlier results unreadable.

    https://github.com/UKGovernmentBEIS/inspect_ai/issues/2949
    """

    def filling(file, data, offset, write=os.pwrite):
        write(file, data[:9], offset)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with opened(tmp_path) as run:
        store(run, "before", "kept")
        with monkeypatch.context() as patch, pytest.raises(StopRun, match="No space left"):
            patch.setattr(os, "pwrite", filling)
            store(run, "during", "lost")
        store(run, "after", "kept too")
    run = RunFolder(tmp_path)
    said = [entry.content for trial in run.trials.values() for entry in run.transcript(trial)]
    assert said == ["kept", "kept too"]


def test_messages_read_back_whole(tmp_path):
    message = Message("user", ("look", Image("image/png", b"\x00\xff")), "thought")
    with opened(tmp_path) as run:
        log = run.new_try(TrialKey("row", "task", "digest", 0))
        log.add_message("model", message)
        log.add_message("judge:j", Message("user", "not the model's"))
        log.add_message("model", Message("tool", "half \ud83d"))
        assert log.messages() == [message, Message("tool", "half \ufffd")]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(UsageError, match="Upgrade"):
        RunFolder(tmp_path)
