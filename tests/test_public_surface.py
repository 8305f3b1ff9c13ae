"""What the manual shows, on which users may rely. After a release, these lists only grow."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest

import graphpress
from graphpress import research, tuner
from graphpress.baselines.config import CONFIGS
from graphpress.cli.flags import stated_options
from graphpress.cli.main import main
from graphpress.cli.parsing import Parser
from graphpress.envs.rewards import REWARDS
from graphpress.models.config import NNMODES
from graphpress.search.methods import METHODS
from graphpress.search.options import METHOD_NAMES
from graphpress.techniques.options import TECHNIQUES
from graphpress.workload.options import METRICS

ROOT = Path(__file__).parents[1]
COMMON = "--input --data --max-size --max-latency --max-drop --time-limit --out"
SAMPLES = """--classes --resize --crop --letterbox --pixel-max --mean --std --bgr --frame --hop
    --tokenizer --max-length --columns --label-column --query-column --encoding"""
SHAPES = "--batch-size --shape --timed=token,prompt"
SERVING = f"{SHAPES} --threads --provider --size-as=file,gzip,brotli"
TRAIN = f"""{COMMON} {SAMPLES} {SERVING} --max-macs --max-memory --budget --minimize=size,latency --val --test --metric
    --latency-table --target=x86,arm,wasm --no-pack --ort-operators --batch-invariant --help-all
    --techniques --keep --set --finetune-epochs --trial-finetune-epochs --prune-range --ranking=second-order,l1
    --overwrite --resume --plan --pareto --trust-input --device --workers --ray --cache-size --quiet --debug
    --epochs --seed --predictor=p2,p1,none --reward --log_interval --log-interval
    --nnmode --prior=prices,none --model --gamma --lr --betas
    --graph_feat_size --emb_size --update_timestep --K_epochs --eps_clip --loss_entropy_c --loss_value_c
    --graph-feat-size --emb-size --update-timestep --K-epochs --k-epochs --eps-clip --loss-entropy-c --loss-value-c
    --nodes --device-topology --pipeline-depth --no-sibling-constr --no-tm-constr --no-sf-constr --pass-timing
    --no-device-cross-connections"""
EPISODES = "--input --difficulty=easy,medium,hard --seed --out --overwrite --debug"
ARGUMENTS = {  # by command, each with its choices
    "": "--version command=train,compare,measure,probes,cache,tune",
    "train": TRAIN,
    "compare": f"{TRAIN} --method --param --seeds",
    "measure": f"""first second {SAMPLES} {SERVING} --data --metric --json --quiet --debug
        --max-size --max-latency --max-macs --max-memory --max-drop""",
    "probes": f"{SAMPLES} {SHAPES} --input --data --out --overwrite --trust-input --ort-operators --quiet --debug",
    "tune": "mode=play,serve,evaluate",
    "tune play": f"{EPISODES} --server",
    "tune serve": "--input --host --port --debug",
    "tune evaluate": f"{EPISODES} --seeds --policy=nothing,random,uniform,heuristic,ppo,exact",
    "cache": "--clear",
}
PARAMS = {
    "sa": "first_temperature last_temperature changes shortlist batch",
    "cma": "step rank_step population",
    "ng": "step rank_step population",
    "greedy": "batch",
    "prices": "population spread",
    "exact": "seconds",
    "ddpg": "heat_up noise noise_decay width updates actor_lr critic_lr",
    "es": "estimator directions top sigma normalize optimizer lr momentum checkpoints start_step",
}


def names(items):
    return " ".join(getattr(item, "name", item) for item in items)


def signature(function):
    """Without annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters if x.name != "self"]))


@pytest.mark.parametrize("command", ARGUMENTS)
def test_flags_and_their_choices(command, monkeypatch):
    parsers = []
    monkeypatch.setattr(Parser, "print_help", lambda parser: parsers.append(parser))
    with pytest.raises(SystemExit):
        main([*command.split(), "--help-all" if "--help-all" in ARGUMENTS[command] else "--help"])
    found = {
        name + (f"={','.join(action.choices)}" if action.choices else "")
        for action in parsers[0]._actions
        for name in action.option_strings or [action.dest]
    }
    assert found == {"-h", "--help", *ARGUMENTS[command].split()}
    assert not parsers[0].allow_abbrev  # or a new flag could break a command that had worked
    assert parsers[0].format_help().startswith(f"usage: graphpress {command}")


def test_the_manual_shows_every_listed_flag_and_parameter():
    def words(text):  # a name with underscores has several spellings
        return set(re.findall(r"[\w-]+", text.lower().replace("_", "-")))

    manual = " ".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    assert words(" ".join([*ARGUMENTS.values(), *PARAMS.values()])) - words(manual) == set()


@pytest.mark.parametrize(("command", "flags"), [("train", COMMON), ("compare", f"{COMMON} --method")])
def test_help_fits_a_screen_and_has_the_common_flags(command, flags, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        main([command, "--help"])
    screen = capsys.readouterr().out
    assert len(screen.splitlines()) < 24
    assert max(map(len, screen.splitlines())) <= 80
    assert re.findall(r"^  (--[\w-]+)", screen, re.M) == flags.split()
    examples = re.findall(rf"^  graphpress {command} (.*)", screen, re.M)
    assert examples
    for example in examples:
        assert "input" in dict(stated_options(command, example.split()))


def test_names_that_flags_take():
    assert names(METHODS) == names(METHOD_NAMES) == "ppo ppo-cold sa cma random uniform greedy prices exact ddpg es"
    assert names(NNMODES) == "simple_ff ff_gnn ff_gnn_attention ff_transf_attention"
    assert names(TECHNIQUES) == "precision pruning low-rank perforation sampling blocks resolution tokens"
    assert names(METRICS) == (
        "classes tokens language binary embeddings embeddings-cls regression ranking detection spans speech words"
    )
    assert names(REWARDS) == "mac-constrained accuracy-guaranteed mac-constrained-experimental punish-agent"
    assert {method: names(fields(config)) for method, config in CONFIGS.items()} == PARAMS


def test_the_package():
    assert names(graphpress.__all__) == "BudgetError GraphpressError InputError Result compress"
    assert re.match(r"\d+\.\d+\.\d+", graphpress.__version__)
    assert signature(graphpress.compress) == (
        "(model, data=None, *, val=None, test=None, max_size=None, max_latency=None, max_macs=None, max_memory=None, "
        "max_drop=None, metric=None, time_limit=None, seed=None, out=None, progress=False, **options)"
    )
    assert names(fields(graphpress.Result)) == (
        "model size_bytes latency_ms macs original_size_bytes original_latency_ms original_macs "
        "drop drop_name split warnings settings details"
    )
    assert signature(graphpress.Result.save) == "(path)"
    assert issubclass(graphpress.InputError, graphpress.GraphpressError)
    assert issubclass(graphpress.BudgetError, graphpress.GraphpressError)


def test_research():
    assert names(research.__all__) == "Bound Found Plan Problem"
    assert signature(research.Problem) == "(graph, *, reward=None, **options)"
    members = {name: x for name, x in vars(research.Problem).items() if not name.startswith("_")}
    assert {name: signature(x) if callable(x) else None for name, x in members.items()} == {
        "search": "(method='ppo', **options)",
        "score": "(settings)",
        "bound": "(seconds=10.0)",
        **dict.fromkeys(["dgl_graph", "gym_env"], "(prior='prices')"),
        **dict.fromkeys(["budgets", "nodes", "options"]),
    }
    assert names(fields(research.Found)).startswith(
        "settings loss costs reward fits evaluations seconds curve warnings"
    )
    assert (names(fields(research.Bound)), signature(research.Found.save_policy)) == ("value reached", "(path)")


def test_the_tuner():
    assert names(tuner.__all__) == "ToolEnv schedule"
    assert (signature(tuner.ToolEnv), signature(tuner.schedule)) == ("(graphs=())", "(count, seed=0, graphs=())")
    members = {name: x for name, x in vars(tuner.ToolEnv).items() if not name.startswith("_")}
    assert {name: signature(x) if callable(x) else None for name, x in members.items()} == {
        "reset": "(model_id=None, difficulty=None, seed=None, **row)",
        "profile_layer": "(layer_id)",
        "quantize_layer": "(layer_id, dtype)",
        "prune_layer": "(layer_id, sparsity)",
        "revert_layer": "(layer_id)",
        **dict.fromkeys(["benchmark", "submit", "get_reward"], "()"),
        **dict.fromkeys(["reward_items", "shaping", "plan"]),
    }


def test_the_tuners_client():
    pytest.importorskip("openenv")
    from graphpress.tuner import remote

    assert names(remote.__all__) == "ToolAction ToolClient ToolObservation"
    assert remote.ToolAction.model_fields.keys() >= {"tool", "arguments"}
    assert remote.ToolObservation.model_fields.keys() >= {"text", "error", "shaping", "reward", "reward_items", "plan"}
