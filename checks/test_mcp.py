"""Real MCP clients train the real model through `clotho mcp`. The model that Hermes asks is scripted."""

import asyncio
import json
import re
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import TextContent

from binary import Clotho
from common import BUILD, Json
from scripted import Call, Reply, Scripted
from test_hermes import Hermes

STEPS = 12
Flow = Generator[tuple[str, Json], Json, None]


@pytest.fixture
def owner(clotho: Clotho) -> Iterator[Clotho]:
    clotho.run("config", "set", "steps", str(STEPS))
    yield clotho
    for run in clotho.run("run", "list"):
        clotho.run("run", "stop", run["run_id"])


def flow() -> Flow:
    """Yields each call, and is sent its reply."""
    listed = yield "rl_list_environments", {}
    assert "tickets" in [it["name"] for it in listed["environments"]]
    # Hermes gives up on a server after three failures in a row, and these must not count.
    for _ in range(4):
        assert "tickets" in (yield "rl_start_training", {})["choices"]
    yield "rl_select_environment", {"name": "tickets"}
    assert "locked" in (yield "rl_edit_config", {"field": "learning_rate", "value": 1})["error"]
    assert (yield "rl_edit_config", {"field": "batch_size", "value": 32})["config"]["batch_size"] == 32
    tested = yield "rl_test_inference", {}
    assert tested["summary"]["environment_working"] and tested["models_tested"][0]["total_completions"] == 48
    run = {"run_id": (yield "rl_start_training", {})["run_id"]}
    assert (yield "rl_check_status", run)["status"] in ("starting", "running")
    while not (yield "rl_wait_for_run", run)["ended"]:
        pass
    assert (yield "rl_check_status", run)["status"] == "completed"
    results = yield "rl_get_results", run
    before, after = results["before"], results["after"]
    print(f"\n{before['success']:.1%} to {after['success']:.1%} of {after['n']}")
    assert (
        results["gain"]["low"] > 0 and (Path(results["adapter_path"]) / "adapter_model.safetensors").exists()
    )


@pytest.mark.long
def test_the_official_client_trains(owner: Clotho) -> None:
    async def drive() -> None:
        server = StdioServerParameters(command=str(BUILD / "clotho"), args=["mcp"], env=owner.environment)
        async with Client(server) as client:
            names, calls = {tool.name for tool in (await client.list_tools()).tools}, flow()
            call: tuple[str, Json] | None = next(calls)
            while call:
                assert call[0] in names
                (content,) = (await client.call_tool(*call)).content
                assert isinstance(content, TextContent)
                call = advance(calls, json.loads(content.text))

    asyncio.run(drive())


def advance(calls: Flow, reply: Json) -> tuple[str, Json] | None:
    try:
        return calls.send(reply)
    except StopIteration:
        return None


def test_hermes_finds_the_skills_and_trains(owner: Clotho, upstream: Scripted, tmp_path: Path) -> None:
    hermes, calls = Hermes.set_up(tmp_path, upstream.url), flow()
    skills = owner.run("skills", "install", "--output", hermes.home / "skills/clotho")["installed"]
    # Hermes passes on little of its environment, and the model is downloaded as the checks' own says.
    passed = {
        name: it for name, it in owner.environment.items() if re.match("HOME|CLOTHO_|HERMES_|HF_|SSL_", name)
    }
    server = {"command": str(BUILD / "clotho"), "args": ["mcp"], "env": passed}
    config = hermes.home / "config.yaml"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"mcp_servers": {"clotho": server}}))
    failures: list[BaseException] = []

    def think(request: Json) -> Reply:
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        if not request.get("tools") or failures:
            return Reply("Nothing to add.")
        if not results:
            assert all(skill in request["messages"][0]["content"] for skill in skills)
            return Reply(calls=(Call("skill_view", {"name": "clotho-training"}),))
        if len(results) == 1:
            assert "rl_test_inference" in results[0]
            call: tuple[str, Json] | None = next(calls)
        else:
            wrapped, _ = json.JSONDecoder().raw_decode(results[-1], results[-1].index('{"'))
            call = advance(calls, json.loads(wrapped["result"]))
        if not call:
            return Reply("It helped.")
        assert f"mcp__clotho__{call[0]}" in [tool["function"]["name"] for tool in request["tools"]]
        return Reply(calls=(Call(f"mcp__clotho__{call[0]}", call[1]),))

    def think_or_note(request: Json) -> Reply:
        try:
            return think(request)
        except Exception as failure:  # noqa: BLE001 - it is raised again on the test's own thread
            failures.append(failure)
            return Reply("Something is wrong.")

    upstream.otherwise = think_or_note
    said = hermes.run("chat", "--quiet", "--query", "Train on the tickets, and tell me if it helped.")
    if failures:
        raise failures[0]
    assert "It helped." in said and owner.run("run", "results")["steps"] == STEPS
