"""The real OpenEnv server, started by its command on loopback, and its real client."""

import io
import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from graphpress.cli.main import main
from graphpress.tuner import ToolEnv
from graphpress.tuner.remote import ToolAction, ToolClient

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, "-m", "graphpress", "tune", "serve", "--port", "0", "--input", "resnet18", "distilbert"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            yield re.fullmatch(
                r"Serving resnet18, distilbert at (http://127\.0\.0\.1:\d+)\n", server.stdout.readline()
            )[1]
        finally:
            server.send_signal(signal.SIGTERM)
            try:
                server.wait(10)
            finally:
                server.kill()


@pytest.mark.slow
def test_two_interleaved_episodes_go_as_each_would_alone(url):
    tasks = [{"model_id": "resnet18", "difficulty": "easy", "seed": 1}, {"model_id": "distilbert", "seed": 2}]
    scripts = [
        [("profile_layer", {"layer_id": "B2"}), ("quantize_layer", {"layer_id": "*", "dtype": "INT7"})],
        [("quantize_layer", {"layer_id": "ffn", "dtype": "INT2"}), ("revert_layer", {"layer_id": "no such"})],
    ]
    alone = [ToolEnv(), ToolEnv()]
    with ToolClient(url).sync() as first, ToolClient(url).sync() as second:
        clients = [first, second]
        for client, env, task in zip(clients, alone, tasks, strict=True):
            assert client.reset(**task).observation.text == env.reset(**task).strip()
        for calls in [*zip(*scripts, strict=True), [("benchmark", {})] * 2, [("submit", {})] * 2]:
            for client, env, (tool, arguments) in zip(clients, alone, calls, strict=True):
                result = client.step(ToolAction(tool=tool, arguments=arguments))
                assert result.observation.text == getattr(env, tool)(**arguments)
                assert (result.done, result.reward) == ((True, env.get_reward()) if tool == "submit" else (False, 0))
                assert (result.observation.shaping, result.observation.plan) == (env.shaping, env.plan)
        assert alone[0].get_reward() > 0.6 > alone[1].get_reward()
        assert [(state.model_id, state.step_count) for state in (first.state(), second.state())] == [
            ("resnet18", 3),
            ("distilbert", 3),
        ]
        again = first.step(ToolAction(tool="submit"))
        assert (again.observation.error, again.reward) == ("finished", 0)


def test_mistakes_are_explained_and_the_session_lives_on(url):
    with ToolClient(url).sync() as client:
        assert client.step(ToolAction(tool="benchmark")).observation.error == "not_reset"
        for task in ({"model_id": str(ROOT / "input_graphs/resnet50.json")}, {"difficulty": 3}, {"seed": "one"}):
            assert client.reset(**task).observation.error == "bad_reset"
        client.reset()
        assert client.step(ToolAction(tool="shrink")).observation.error == "unknown_tool"
        assert client.step(ToolAction(tool="submit", arguments={"tool": 1})).observation.error == "bad_arguments"
        assert client.step(ToolAction(tool="benchmark")).observation.text.endswith("Calls left: 17.")


def test_the_http_routes_describe_the_environment_and_point_to_the_websocket(url):
    with httpx.Client(base_url=url, trust_env=False) as http:
        assert "resnet18, distilbert" in http.get("/metadata").json()["description"]
        assert "tool" in http.get("/schema").json()["action"]["properties"]
        assert "/ws" in http.post("/step", json={"action": {"tool": "submit"}}).json()["observation"]["text"]


def test_a_body_over_the_limit_is_refused(url):
    with httpx.Client(base_url=url, trust_env=False) as http:
        body = json.dumps({"action": {"tool": "x" * 1_000_000}}).encode()
        for content in (body, iter([body])):  # with a stated length, and without
            assert http.post("/step", content=content, headers={"content-type": "application/json"}).status_code == 413


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999"])
def test_a_number_that_is_not_finite_is_refused(url, number):
    bodies = [("/step", '{"action": {"tool": %s}}'), ("/reset", '{"seed": %s}'), ("/step", '{"timeout_s": %s}')]
    with httpx.Client(base_url=url, trust_env=False) as http:
        for route, body in bodies:
            reply = http.post(route, content=body % number, headers={"content-type": "application/json"})
            assert reply.status_code == 422
    with ToolClient(url).sync() as client:
        client.reset(model_id="resnet18")
        action = ToolAction(tool="prune_layer", arguments={"layer_id": "*", "sparsity": float(number)})
        assert client.step(action).observation.error


def test_a_person_can_play_on_the_server(url, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("quantize * w5\nsubmit\n"))
    assert main(["tune", "play", "--server", url, "--input", "distilbert", "--out", str(tmp_path)]) == 0
    assert set(json.loads((tmp_path / "plan.json").read_text())["settings"].values()) == {"w5"}


def test_a_taken_port_and_an_absent_server_are_bad_input(url, capsys):
    assert main(["tune", "serve", "--input", "resnet18", "--port", url.rpartition(":")[2]]) == 2
    assert "Change --host or --port" in capsys.readouterr().err
    with socket.socket() as deaf:  # bound, so that nothing else can be listening there
        deaf.bind(("127.0.0.1", 0))
        assert main(["tune", "play", "--server", f"http://127.0.0.1:{deaf.getsockname()[1]}"]) == 2
    assert "tune serve" in capsys.readouterr().err


def test_the_client_example_in_the_docs_runs(url):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tuner.md").read_text(), re.DOTALL)
    (example,) = (block for block in blocks if "ToolClient" in block)
    exec(example.replace("http://127.0.0.1:8000", url), names := {})
    assert names["result"].reward > 0.6
