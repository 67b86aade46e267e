"""Which silences of a server make an attempt that is out of time an outage."""

import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from evalkit.core.errors import EndpointHung
from evalkit.core.messages import MODEL_ROLE
from evalkit.execution.calls import TrialModel


def ended(silence=0, trickled=True, ago=0, pieces=9):
    return lambda: SimpleNamespace(
        longest_silence=silence,
        has_trickled=trickled,
        last_output=time.monotonic() - ago,
        pieces=pieces,
    )


@pytest.mark.parametrize(
    ("whole", "cancelled", "is_outage"),
    [
        (ended(silence=1500), ended(), True),
        (ended(silence=1500, trickled=False), ended(), False),
        (ended(silence=200), ended(), False),
        (ended(ago=900), ended(ago=899, pieces=0), True),
        (ended(ago=5), ended(ago=899, pieces=0), False),
    ],
    ids=["a stall", "a buffered reply", "a wait", "a hang", "a side call"],
)
def test_of_half_an_hour(whole, cancelled, is_outage):
    role = Mock()
    role.name = MODEL_ROLE
    model = TrialModel(role, Mock(), Mock(), Mock(), is_confidential=False)
    model.on_end(Mock(), whole(), None, is_cancelled=False)
    model.on_end(Mock(), cancelled(), None, is_cancelled=True)
    with pytest.raises(EndpointHung) if is_outage else nullcontext():
        model.check_not_hung(1800, is_out_of_time=True)
