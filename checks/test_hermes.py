"""The real Hermes Agent, with its real tools, through the proxy. Only the model is scripted."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from binary import Clotho, Served
from common import ROOT, Json
from hermes_batch import PYTHON, configure
from scripted import Call, Reply, Scripted, running

FILES = {"north.txt": "Zürich 17\n", "south.txt": "Nice 25\n"}
TASK = "Add the numbers in north.txt and south.txt, and write the sum to sum.txt."
# Hermes sends arguments back with their keys sorted, so these are out of order on purpose.
STEPS = [
    Reply(
        reasoning="I can read both files at once.",
        calls=(
            Call("read_file", {"path": "north.txt", "limit": 5}),
            Call("read_file", {"path": "south.txt"}),
        ),
    ),
    Reply(
        "That makes 42.\n\n",
        reasoning="17 + 25 = 42.",
        calls=(Call("write_file", {"path": "sum.txt", "content": "Zürich + Nice = 42\n"}),),
    ),
    Reply(calls=(Call("terminal", {"timeout": 30, "command": "cat sum.txt"}),)),
    Reply("The sum is **42**, and it is in `sum.txt`.", reasoning="The file reads back as written."),
]
FOLLOW_UP, LAST = "Which was the larger?", Reply("Nice, with 25.")


@dataclass(frozen=True)
class Hermes:
    home: Path
    folder: Path

    @classmethod
    def set_up(cls, root: Path, base_url: str) -> "Hermes":
        home, folder = root / "hermes", root / "work"
        home.mkdir()
        folder.mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text)
        configure(home, base_url)
        return cls(home, folder)

    def run(self, *arguments: str | Path) -> str:
        environment = {"PATH": os.defpath, "HOME": self.home, "HERMES_HOME": self.home, "LANG": "C.UTF-8"}
        command = [PYTHON.absolute(), ROOT / "checks/hermes_offline.py", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, input="", capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@dataclass(frozen=True)
class Session:
    """A task and a follow-up question, both done."""

    clotho: Clotho
    hermes: Hermes
    requests: list[Json]
    said: str


@pytest.fixture(scope="module")
def session(tmp_path_factory: pytest.TempPathFactory) -> Session:
    clotho = Clotho(tmp_path_factory.mktemp("clotho"))
    with running(Scripted()) as upstream, clotho.serve("--upstream", upstream.url) as served:
        upstream.say(*STEPS, LAST)
        hermes = Hermes.set_up(tmp_path_factory.mktemp("session"), f"{served.url}/v1")
        said = hermes.run("chat", "--quiet", "--query", TASK)
        # A new process, which rebuilds the history from its database.
        said += hermes.run("chat", "--quiet", "--continue", "--query", FOLLOW_UP)
    return Session(clotho, hermes, upstream.requests, said)


def test_hermes_does_the_task(session: Session) -> None:
    assert len(session.requests) == len(STEPS) + 1
    assert (session.hermes.folder / "sum.txt").read_text() == "Zürich + Nice = 42\n"
    assert STEPS[-1].content in session.said and LAST.content in session.said


def test_the_session_is_one_trajectory(session: Session) -> None:
    (trajectory,) = session.clotho.trajectories()
    last = session.requests[-1]
    assert (trajectory["branches"], trajectory["tail"], trajectory["faults"]) == ([], [], [])
    assert trajectory["system"] == last["messages"][0]["content"]
    assert trajectory["tools"] == last["tools"]

    for turn, reply in zip(trajectory["turns"], [*STEPS, LAST], strict=True):
        assert turn["reply"]["content"] == reply.content
        assert turn["reply"].get("reasoning") == reply.reasoning
        assert [Call(**call) for call in turn["reply"].get("tool_calls", [])] == list(reply.calls)
        assert turn["finish_reason"] == reply.finish_reason

    inputs = [message for turn in trajectory["turns"] for message in turn["input"]]
    sent = [message for message in last["messages"] if message["role"] in ("user", "tool")]
    assert [(m["role"], m["content"], m.get("tool_call_id")) for m in inputs] == [
        (m["role"], m["content"], m.get("tool_call_id")) for m in sent
    ]
    assert "Zürich 17" in inputs[1]["content"] and "Nice 25" in inputs[2]["content"]


@pytest.mark.parametrize("form", ["state.db", "export.jsonl"])
def test_importing_what_hermes_kept_adds_nothing(session: Session, form: str, tmp_path: Path) -> None:
    file = session.hermes.home / form
    if form == "export.jsonl":
        session.hermes.run("sessions", "export", file)

    empty = Clotho(tmp_path / "empty")
    empty.run("import", file)
    (imported,) = empty.trajectories()
    assert len(imported["turns"]) == len(STEPS) + 1, "an empty store takes the whole session"

    # A copy, so that one import does not teach the store the session's id for the other.
    recorded = Clotho(shutil.copytree(session.clotho.home, tmp_path / "recorded"))
    (before,) = recorded.trajectories()
    recorded.run("import", file)
    (after,) = recorded.trajectories()
    for part in ("id", "system", "tools", "turns", "tail", "branches"):
        assert after[part] == before[part]


def test_importing_while_hermes_waits_for_each_reply_leaves_one_trajectory(
    served: Served, upstream: Scripted, tmp_path: Path
) -> None:
    hermes = Hermes.set_up(tmp_path, f"{served.url}/v1")
    steps, imports = iter(STEPS), []

    def import_and_reply(request: Json) -> Reply:
        imports.append(served.clotho.run("import", hermes.home / "state.db"))
        return next(steps)

    upstream.otherwise = import_and_reply
    hermes.run("chat", "--quiet", "--query", TASK)
    served.clotho.run("import", hermes.home / "state.db")
    assert imports[-1]["known"] + imports[-1]["grown"] == 1, "the running session was seen"
    (trajectory,) = served.clotho.trajectories()
    assert [turn["reply"]["content"] for turn in trajectory["turns"]] == [step.content for step in STEPS]
    assert (trajectory["branches"], trajectory["tail"], trajectory["faults"]) == ([], [], [])


@pytest.mark.long
def test_a_rated_session_is_trained_on(session: Session, tmp_path: Path) -> None:
    clotho = Clotho(Path(shutil.copytree(session.clotho.home, tmp_path / "home")))
    (trajectory,) = clotho.run("list")
    clotho.run("rate", trajectory["id"], "good")
    # Whole, each turn is beyond the model's context.
    with clotho.start("train", "sft", "--no-eval") as refused:
        assert "--trim would fit it" in json.loads(refused.communicate()[0])["error"]
    run = clotho.run("train", "sft", "--trim", "--max-length", "5120", "--steps", "2", "--no-eval")
    first, second = (step["train/loss"] for step in run["metrics"])
    print(f"\n{run['data']}; the loss went from {first:.2f} to {second:.2f} in {run['train_s']:.0f} s")
    assert (run["skipped"], run["data"]["trimmed"]) == (0, len(STEPS) + 1)
    assert second < first
    assert clotho.run("adapter", "show", run["adapter"])["learned_from"]["trajectories"] == [trajectory["id"]]
