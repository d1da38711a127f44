import ipaddress
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, TINY, start, survivors, table, wait_for

from fl_sim.runs.folder import RunFolder
from fl_sim.runtime.ray_grid import _dealt

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
ATTACKED = "strategy=cnd attack=single_pixel attack._target_=faulty.KillsItsWorker seed=1"


def test_one_worker_or_two_and_a_killed_one_give_the_local_model(run, workdir):
    settings = f"{ATTACKED} model=lenet partition=dirichlet"
    local = run(f"{settings} out=local")
    one = run(f"{settings} runtime=ray runtime.workers=1 out=one")
    (workdir / "kill").touch()
    two = run(f"{settings} runtime=ray runtime.workers=2 out=two")
    assert not (workdir / "kill").exists()
    assert local.model_sha256 == one.model_sha256 == two.model_sha256 is not None
    assert not survivors(psutil.Process().children(recursive=True))


@given(stacks=st.integers(0, 200), hands=st.integers(1, 9), per_call=st.integers(1, 12))
def test_each_stack_is_dealt_once_and_its_call_comes_in_time(stacks, hands, per_call):
    calls = _dealt(stacks, hands, per_call)
    assert sorted(number for call in calls for number in call) == list(range(stacks))
    assert [call[0] for call in calls] == sorted(call[0] for call in calls)
    assert [call[0] for call in calls[:hands]] == list(range(min(hands, stacks)))
    assert all(len(call) <= per_call for call in calls)


def test_a_sweep_of_stateful_plug_ins_gives_the_local_models(run):
    """With three cells, two run whole on a worker each and the third is spread over both."""
    plugins = (
        "-m seed=0,1,2 strategy=custom strategy._target_=my_defence.DropOutliers "
        "attack=custom attack._target_=my_attack.GrowingBoost attack.pool=5 "
        "model=custom model._target_=my_model.Net data=custom data._target_=my_data.small_digits"
    )
    local, on_ray = run(f"{plugins} out=a"), run(f"{plugins} runtime=ray runtime.workers=2 out=b")
    assert [r.model_sha256 for r in local] == [r.model_sha256 for r in on_ray]
    assert len({r.model_sha256 for r in local}) == 3


def test_ray_stays_on_loopback_and_ends_with_ctrl_c(workdir):
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs do not
    settings = f"{TINY} runtime=ray rounds=100000 out=x"
    process = start("run", settings, start_new_session=True, preexec_fn=heed_ctrl_c)
    try:
        wait_for(lambda: RunFolder(Path("x")).last_round() > 2)
        family = [process, *process.children(recursive=True)]
        ends = [
            end for p in family for c in p.net_connections() for end in (c.laddr, c.raddr) if end
        ]
        os.killpg(process.pid, signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    finally:
        if process.poll() is None:
            process.kill()
    addresses = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends}
    assert addresses and all(address.is_loopback for address in addresses)
    assert process.returncode == 1 and "Interrupted" in output and "Traceback" not in output
    assert len(family) > 3 and not survivors(family[1:], seconds=5)
    assert not Path("x/result.json").exists()


@pytest.mark.slow
def test_the_demo(workdir):
    process = start("run experiment=demo")
    output, _ = process.communicate()
    rows = {(row["strategy"], row["attack"]): row for row in table("runs/demo/results.csv")}
    assert process.returncode == 0 and len(rows) == 14
    assert float(rows["fedavg", "single_pixel"]["attack_success"]) > 0.8
    assert float(rows["fedavg", "none"]["attack_success"]) < 0.05
    assert all(strategy in output for strategy, _ in rows) and "4.01" in output


@pytest.mark.slow
def test_a_wheel_runs_on_ray_from_elsewhere_and_from_the_checkout(workdir):
    def call(*words, **options):
        subprocess.run([sys.executable, *map(str, words)], check=True, **options)

    subprocess.run(["git", "clone", "-q", ROOT, "clone"], check=True)
    call("-m", "pip", "install", "-q", "--no-deps", "--target", "site", "./clone")
    environment = os.environ | {"PYTHONPATH": str(workdir / "site")}
    for folder, package in ((workdir, "site"), (workdir / "clone", "clone")):
        script = (
            f"import fl_sim; result = fl_sim.run({[*TINY.split(), 'runtime=ray']});"
            f"assert result.status == 'finished' and '/{package}/' in fl_sim.strategies.__file__"
        )
        call("-c", script, cwd=folder, env=environment)
