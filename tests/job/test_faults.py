"""One trial of each kind of fault. tests/fault_campaign.py runs any number."""

import pytest

from faults import trial


@pytest.mark.parametrize("kind", trial.KINDS)
def test_a_trial(kind, request):
    trial.run(kind, seed=0, cluster=lambda: request.getfixturevalue("cluster"), quick=True)
