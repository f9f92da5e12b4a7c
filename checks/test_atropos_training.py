"""atroposlib's own environment loop, client and server, with the real model."""

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from atropos import clotho_api, programs, run_api
from binary import Clotho
from common import BUILD, MODEL, ROOT

pytestmark = pytest.mark.long

EXAMPLE = ROOT / "examples/atropos_tickets.py"
SHORT = ["--group-size", "4", "--batch-size", "8", "--keep-equal-groups"]


class Job:
    """A command in the background."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process, self.log = process, log

    def says(self, pattern: str) -> re.Match[str]:
        until(lambda: re.search(pattern, self.log.read_text()) or self.process.poll() is not None)
        found = re.search(pattern, self.log.read_text())
        assert found, self.log.read_text()
        return found

    def finish(self, status: int = 0) -> Any:
        output, _ = self.process.communicate()
        assert self.process.returncode == status, self.log.read_text()
        return json.loads(output)


def until(has_happened: Callable[[], Any]) -> None:
    deadline = time.monotonic() + 1800
    while not has_happened():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def started(clotho: Clotho, name: str, *command: str | Path) -> Iterator[Job]:
    log, environment = clotho.home.parent / f"{name}.log", clotho.environment | {"WANDB_MODE": "disabled"}
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=errors, cwd=log.parent, process_group=0
        ) as process,
    ):
        try:
            yield Job(process, log)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ours(clotho: Clotho, name: str, *arguments: str | Path) -> Any:
    return started(clotho, name, BUILD / "clotho", *arguments, "--json")


def assert_learned(clotho: Clotho, run: Any) -> None:
    score = clotho.run("eval", "tickets", "--model", run["adapter"])
    ages = [step["policy/staleness"] for step in run["metrics"]]
    print(
        f"{score['success']:.1%} of {score['n']} in {run['steps']} steps, {sum(ages) / len(ages):.1f} stale"
    )
    assert score["success"] >= 0.7


def test_three_terminals_with_sglang(clotho: Clotho, tmp_path: Path) -> None:
    """One file of tinker-atropos's shape serves both, and the environment runs its own `serve`."""
    recipe = tmp_path / "recipe.yaml"
    with clotho_api(clotho) as api:
        env = {
            "tokenizer_name": MODEL,
            "group_size": 16,
            "batch_size": 64,
            "total_steps": 60,
            "use_wandb": False,
        }
        server = {"model_name": MODEL, "api_key": "x", "server_type": "sglang"}
        config = {
            "env": env | {"max_token_length": 10, "rollout_server_url": api.url},
            "openai": [server],
            "tinker": {"lora_rank": 32, "learning_rate": 3e-4, "max_token_trainer_length": 256},
        }
        recipe.write_text(json.dumps(config))
        with ours(clotho, "trainer", "train", "grpo", "--config", recipe, "--port", "0") as trainer:
            server["base_url"] = trainer.says(r"policy at (\S+),")[1]
            recipe.write_text(json.dumps(config))
            with started(
                clotho, "env", programs() / "python", EXAMPLE, "serve", "--config", recipe
            ) as served:
                run = trainer.finish()
                served.process.communicate(timeout=120)
                assert served.process.returncode == 0, served.log.read_text()
    assert run["metrics"][0]["logprobs/diff_max"] < 1e-4
    assert_learned(clotho, run)


def test_one_command_with_vllm(clotho: Clotho) -> None:
    python = programs() / "python"
    flags: list[str | Path] = ["--python", python, "--lr", "3e-4", "--openai.server_type", "vllm"]
    with ours(clotho, "trainer", "train", "grpo", EXAMPLE, *flags) as trainer:
        run = trainer.finish()
    assert any("env/tickets_0_train/completion_lengths" in step for step in run["metrics"])
    assert_learned(clotho, run)


def test_one_command_resumes_after_a_kill_that_leaves_no_child(clotho: Clotho, tmp_path: Path) -> None:
    file = tmp_path / "noted.py"
    note = (
        f"import os, pathlib\npathlib.Path('pid').write_text(str(os.getpid()))\n__file__ = {str(EXAMPLE)!r}\n"
    )
    file.write_text(note + EXAMPLE.read_text())
    flags: list[str | Path] = [*SHORT, "--steps", "8", "--checkpoint-every", "4", "--patience", "9"]
    with ours(clotho, "killed", "train", "grpo", file, "--python", programs() / "python", *flags) as trainer:
        trainer.says("step 6/")
        trainer.process.kill()
    before = clotho.run("run", "results")["metrics"]
    status = Path(f"/proc/{(tmp_path / 'pid').read_text()}/status")
    until(lambda: not status.exists() or "zombie" in status.read_text())
    after = clotho.run("run", "resume")["metrics"]
    assert [step["train/grad_norm"] for step in after[:6]] == [step["train/grad_norm"] for step in before[:6]]
    assert len(after) == 8 and not list(clotho.home.glob("runs/*/queue"))


def test_a_broken_environment_is_reported(clotho: Clotho, tmp_path: Path) -> None:
    file, python = tmp_path / "broken.py", programs() / "python"
    file.write_text(EXAMPLE.read_text().replace("__file__", "'/no/such/place'"))
    with ours(clotho, "flag", "train", "grpo", file, "--python", python, "--env.group_sise", "2") as trainer:
        assert "no --env.group_sise" in trainer.finish(2)["error"]
    with ours(clotho, "setup", "train", "grpo", file, "--python", python) as trainer:
        assert "the environment has stopped" in trainer.finish(1)["error"]
        trainer.says("FileNotFoundError")


def test_env_serve_fills_run_api(clotho: Clotho) -> None:
    with run_api() as api:
        api.start(16, num_steps=3)
        flags = ["--api", api.url, "--model", MODEL, "--env.group_size", "4"]
        with ours(clotho, "env", "env", "serve", "tickets", *flags) as env:
            batches: list[Any] = []
            until(lambda: batches.extend(filter(None, [api.ok("GET /batch")["batch"]])) or len(batches) == 3)
            sent = env.finish()
    groups = [group for batch in batches for group in batch]
    print(f"{sent['groups']} groups sent, and {len(groups)} served")
    assert len(groups) == 12 and all(len(group["scores"]) == 4 and group["env_id"] == 0 for group in groups)
    for masks, logprobs in zip(groups[0]["masks"], groups[0]["inference_logprobs"], strict=True):
        assert [mask == -100 for mask in masks] == [logprob == 1 for logprob in logprobs]


def test_the_trainer_works_through_run_api(clotho: Clotho) -> None:
    with (
        run_api() as api,
        ours(
            clotho,
            "trainer",
            "train",
            "grpo",
            "--api",
            api.url,
            "--port",
            "0",
            "--steps",
            "3",
            "--batch-size",
            "16",
        ) as trainer,
    ):
        server = ["--openai.base_url", trainer.says(r"policy at (\S+),")[1], "--openai.model_name", MODEL]
        with ours(
            clotho,
            "env",
            "env",
            "serve",
            "tickets",
            "--api",
            api.url,
            "--env.ensure_scores_are_not_same",
            "true",
            *server,
        ) as env:
            assert trainer.finish()["steps"] == env.finish()["step"] == 3
        trainer.says("keeps no batch")
