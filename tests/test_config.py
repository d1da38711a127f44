import json
import subprocess
import sys

import pytest
from support import ROOT, TINY

from fl_sim.cli import main
from fl_sim.config.compose import compose, parse

BAD = {
    "strategy=cnd strategy.clp=1": "did you mean strategy.clip?",
    "rouds=3": "did you mean rounds?",
    "stratgy=cnd": "did you mean strategy?",
    "strategy=cmd": "strategy=cmd does not exist",
    "+local.momentum=0.9": "local.momentum is not a setting",
    "+strategy.k=3": "strategy.k is not a setting",
    "+attack.k=3": "attack.k is not a setting",
    "task=nothing": "task=nothing",
    "rounds": "KEY=VALUE",
    "--rounds 3": "--rounds",
    "rounds=0": "rounds=0",
    "rounds=true": "rounds=True",
    "rounds=1000000000": "rounds=1000000000",
    "rounds=1,2": "add -m",
    "-m seed=range(0,1000000000)": "10,000 cells",
    "-m out=a,b": "out cannot be swept",
    "seed=-1": "seed=-1",
    "local.lr=nan": "local.lr",
    "local.lr=${nothing}": "local.lr",
    "device=tpu": "device=tpu",
    "strategy=cnd strategy.clip=-1": "strategy.clip=-1",
    "strategy=cnd strategy.decay=1.5": "strategy.decay=1.5",
    "strategy=krum strategy.attackers=9": "strategy.attackers=9",
    "strategy=custom": "strategy._target_ needs a value",
    "strategy=custom strategy._target_=absent.Thing": "No module named 'absent'",
    "strategy=custom strategy._target_=my_model.Net": "strategy._target_=my_model.Net",
    "model=custom model._target_=my_data.small_digits": "must give a torch",
    "model=custom model._target_=faulty.wrong_input": "model cannot take",
    "clients.per_round=101": "clients.per_round=101",
    "clients.total=4001": "clients.total=4001",
    "partition=dirichlet partition.min_size=41": "partition.min_size=41",
    "attack=single_pixel attack.per_round=21 attack.pool=30": "attack.per_round=21",
    "attack=single_pixel attack.pool=3": "attack.pool=3",
    "attack=single_pixel attack.pool=90": "attack.pool=90",
    "attack=single_pixel attack.start=4": "attack.start=4",
    "attack=single_pixel attack.poison_rate=2": "attack.poison_rate=2",
    "attack=single_pixel trigger.target=10": "trigger.target=10",
    "attack=semantic": "needs data=cifar10",
    "attack=semantic trigger=green_cars": "trigger.train",
    "data=mnist data.root=nowhere data.download=false": "nowhere",
    "data=image_folder": "data.path",
    "out=my_model.py": "out=",
    "-m strategy=cdp strategy.clip=1,-1": "In the cell strategy.clip=-1",
}


@pytest.mark.parametrize("settings", BAD)
def test_bad_input_is_one_sentence_and_starts_nothing(workdir, capsys, settings):
    assert main(["run", *TINY.split(), *settings.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert BAD[settings] in line
    assert not (workdir / "runs").exists()


def test_list_describes_every_choice_and_each_composes(capsys):
    assert main(["list"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line)
    assert {"strategy=cnd", "data=emnist", "model=resnet18", "experiment=demo"} <= lines.keys()
    assert len(lines) == len(list(ROOT.glob("conf/*/**/[!_]*.yaml")))
    needs_more = ("=custom", "=chain", "=indices")
    for choice in lines:
        if choice.startswith(("attack", "trigger", "strategy", "model")):
            assert choice.endswith(needs_more) or compose(parse([choice])).configs


def test_hydra_flags(workdir, capsys):
    assert main(["run", "strategy=cnd", "--cfg", "job", "--package", "strategy"]) == 0
    assert "norm_noise_multiplier: 3.5" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main(["run", "--help"])
    assert "norm_bounding" in capsys.readouterr().out
    (workdir / "mine" / "experiment").mkdir(parents=True)
    (workdir / "mine/experiment/short.yaml").write_text("# @package _global_\nrounds: 7\n")
    assert compose(parse(["--config-dir", "mine", "experiment=short"])).configs[0].rounds == 7


def test_sweep_syntax_and_presets():
    request = compose(parse(["-m", "seed=range(2)", "strategy=glob([cd?,cn?])", "rounds=5"]))
    assert request.labels == [
        {"seed": seed, "strategy": strategy} for seed in "01" for strategy in ("cdp", "cnd")
    ]
    assert len(compose(parse(["experiment=demo"])).configs) == 14
    assert len(compose(parse(["experiment=demo", "strategy=cnd"])).configs) == 2


def test_errors_need_no_torch_and_a_local_run_no_ray(workdir):
    script = (
        "import sys, json; from fl_sim.cli import main; main(['run', 'rounds=0']); main(['list']);"
        f"early = list(sys.modules); main(['run', *{TINY.split()}]);"
        "json.dump([early, list(sys.modules)], open('modules.json', 'w'))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    early, late = json.loads((workdir / "modules.json").read_text())
    assert "torch" not in early and "flwr" not in early
    assert "torch" in late and "ray" not in late


def test_one_module_touches_flowers_non_public_names():
    sources = [p for top in ("fl_sim", "strategies", "clients") for p in (ROOT / top).rglob("*.py")]
    hidden = ("flwr.supercore", "flwr.common", "flwr.proto", "flwr.compat")
    assert [p.name for p in sources if any(name in p.read_text() for name in hidden)] == [
        "flower.py"
    ]
