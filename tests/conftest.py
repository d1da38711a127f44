import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, TINY

import fl_sim
from fl_sim.runtime.machine import like_a_worker, use_threads

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """A user's folder, with the examples and the tests' faulty plug-ins in it."""
    for file in [*ROOT.glob("examples/my_*.py"), ROOT / "tests" / "faulty.py"]:
        shutil.copy(file, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(workdir):
    """`fl_sim.run` on a short experiment, from one string of settings."""
    return lambda settings="", *more: fl_sim.run([*TINY.split(), *settings.split(), *more])


@pytest.fixture
def real_data():
    """Skips unless $FL_SIM_DATA holds the named folder."""

    def need(name):
        if not Path(os.environ.get("FL_SIM_DATA", "nowhere"), name).exists():
            pytest.skip(f"{name} is not under $FL_SIM_DATA")

    return need


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing takes most of a tiny run's time."""
    monkeypatch.setattr("fl_sim.report.charts.render", lambda chart, kinds: [b""] * len(kinds))


@pytest.fixture
def one_thread():
    """As in a run. Threads that spin on a busy machine make small sums ten times slower."""
    with like_a_worker():
        use_threads(1)
        yield
