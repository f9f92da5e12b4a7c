"""The environments of the docs on the real model, and a real MCP server."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from binary import Clotho
from common import ROOT, Json
from scripted import Call, Reply, Scripted, running
from servers import announcing, listening


def run_as_printed(example: str, clotho: Clotho) -> Json:
    """Saves the manual's listing of that name, and runs the command that follows it."""
    _, page = (ROOT / "docs/authoring.md").read_text().split(f"Save this as `{example}`")
    listing, command = re.findall(r"```\w+\n(.*?)```", page, re.S)[:2]
    assert listing == (ROOT / "examples" / example).read_text()
    Path(example).write_text(listing)
    return dict(clotho.run(*shlex.split(command)[1:]))


def test_the_word_limit_example_raises_its_reward(
    clotho: Clotho, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    run = run_as_printed("word_limit.yaml", clotho)
    before, after = run["before"]["reward"], run["after"]["reward"]
    print(f"\nThe held-out reward went from {before:.2f} to {after:.2f} in {run['train_s']:.0f} s")
    assert after > before + 0.2


def test_the_python_example_runs(clotho: Clotho, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    checked = run_as_printed("tests_pass_env.py", clotho)
    assert (checked["name"], checked["score"]["n"], checked["score"]["unscored"]) == ("tests-pass", 2, 0)


def counts(clotho: Clotho, folder: Path, server: Json) -> list[str]:
    """What each of two rollouts in a row is told when it adds 2, and then nonsense, and then 3."""
    env = {"eval_items": ["a", "b"], "mcp_servers": {"counter": server}, "rewards": [{"tool_used": "add"}]}
    (folder / "count.yaml").write_text(json.dumps(env))
    adding = Reply(calls=tuple(Call("add", {"amount": amount}) for amount in (2, "many", 3)))
    with running(Scripted()) as model:
        model.say(adding, Reply("Done."), adding, Reply("Done."))
        remote = ["--base-url", model.url, "--model", "scripted", "--concurrency", "1"]
        score = clotho.run("eval", folder / "count.yaml", *remote)
    assert (score["success"], score["details"]["agent/tool_errors"]) == (1, 1)
    assert model.requests[0]["tools"][0]["function"]["parameters"]["required"] == ["amount"]
    return [request["messages"][-1]["content"] for request in model.requests[1::2]]


def test_an_mcp_server_supplies_a_toolset(
    clotho: Clotho, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("MY_LABEL", "sum")
    program = str(ROOT / "checks/mcp_counter.py")
    server: Json = {"command": sys.executable, "args": [program], "env": {"LABEL": "${MY_LABEL}"}}
    assert counts(clotho, tmp_path, server) == ["sum 5", "sum 5"]
    assert counts(clotho, tmp_path, server | {"shared": True}) == ["sum 5", "sum 10"]
    with listening([sys.executable, program, "0"], announcing("Uvicorn running on"), {}) as url:
        assert counts(clotho, tmp_path, {"url": f"{url}/mcp"}) == ["count 5", "count 10"]
