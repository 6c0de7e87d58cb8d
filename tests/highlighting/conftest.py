import pytest
import torch

from tellwhy.highlighting import training


@pytest.fixture(autouse=True)
def short_warm_start(request, monkeypatch):
    """One pass is enough, except in a test that asks for `real_schedule`."""
    if "real_schedule" not in request.fixturenames:
        monkeypatch.setattr(training, "_FEWEST_STEPS", 1)
    torch.manual_seed(0)


@pytest.fixture
def real_schedule():
    pass


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """A page takes longer to draw than these models take to train."""
    monkeypatch.setattr("tellwhy.report.write_report", None)
