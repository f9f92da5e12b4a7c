"""The `clotho` binary on the real model: it learns, others can use what it learnt, and it repeats itself."""

import hashlib
import json
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file

from binary import Clotho
from common import TICKETS, Json

TRAIN = ("train", "grpo", "tickets")
SHORT_STEPS = 6
SHORT_RUN = (*TRAIN, "--steps", str(SHORT_STEPS), "--checkpoint-every", "2", "--seed", "1", "--no-eval")


def metrics(clotho: Clotho) -> list[Json]:
    """Of this home's only run, leaving out a line that is still being written."""
    text = "".join(file.read_text() for file in clotho.home.glob("runs/*/metrics.jsonl"))
    return [json.loads(line) for line in text.split("\n")[:-1]]


@dataclass(frozen=True)
class Finished:
    result: Json
    metrics: list[Json]

    @classmethod
    def run(cls, home: Path, *arguments: str) -> "Finished":
        clotho = Clotho(home)
        return cls(clotho.run(*arguments), metrics(clotho))

    @property
    def weights(self) -> Path:
        return Path(self.result["adapter_path"]) / "adapter_model.safetensors"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.weights.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory: pytest.TempPathFactory) -> Finished:
    return Finished.run(tmp_path_factory.mktemp("quickstart"), *TRAIN)


@pytest.fixture(scope="module")
def on_two_threads(tmp_path_factory: pytest.TempPathFactory) -> Finished:
    run = Finished.run(tmp_path_factory.mktemp("two-threads"), *SHORT_RUN, "--threads", "2")
    # Untrained adapters would be equal whatever the arithmetic did.
    assert all(tensor.any() for tensor in load_file(run.weights).values())
    return run


def test_the_quickstart_learns_the_task(quickstart: Finished) -> None:
    result = quickstart.result
    before, after = result["before"]["success"], result["after"]["success"]
    print(f"\n{before:.1%} to {after:.1%}: {result['steps']} steps, {result['train_s']:.0f} s")
    assert before < 0.10
    assert after >= 0.85


def test_the_sampler_and_the_trainer_agree_before_every_update(quickstart: Finished) -> None:
    gaps = [step["logprobs/diff_max"] for step in quickstart.metrics if step["tokens/trained"]]
    print(f"\nlargest gap in {len(gaps)} updates: {max(gaps):g}")
    assert len(gaps) >= 10
    assert all(gap <= 1e-4 for gap in gaps)


def test_transformers_and_peft_reproduce_the_score(quickstart: Finished, tokenizer: Any) -> None:
    model = AutoPeftModelForCausalLM.from_pretrained(quickstart.result["adapter_path"], dtype=torch.float32)
    rows = [json.loads(line) for line in (TICKETS / "test.jsonl").read_text().splitlines()]
    chats = [[{"role": "user", "content": row["prompt"]}] for row in rows]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    output = model.generate(**batch, max_new_tokens=24, do_sample=False)
    replies = tokenizer.batch_decode(output[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    theirs = sum(reply.strip() == row["answer"] for reply, row in zip(replies, rows, strict=True)) / len(rows)
    ours = quickstart.result["after"]
    print(f"\nours {ours['success']:.1%}, theirs {theirs:.1%}, on {len(rows)} tickets")
    assert ours["n"] == len(rows)
    assert round(abs(theirs - ours["success"]), 4) <= 0.03


def test_one_thread_gives_the_same_adapter_as_two(on_two_threads: Finished, tmp_path: Path) -> None:
    on_one = Finished.run(tmp_path, *SHORT_RUN, "--threads", "1")
    print(f"\none thread {on_one.digest[:16]}, two {on_two_threads.digest[:16]}")
    assert on_one.digest == on_two_threads.digest


def test_a_killed_run_resumes_to_the_same_adapter(on_two_threads: Finished, tmp_path: Path) -> None:
    clotho = Clotho(tmp_path)
    with clotho.start(*SHORT_RUN, "--threads", "2") as process:
        try:
            # One step past a checkpoint, so that there is both work to keep and work to do again.
            while process.poll() is None and len(metrics(clotho)) < 3:
                time.sleep(0.02)
        finally:
            process.kill()
    before = metrics(clotho)
    assert process.returncode == -signal.SIGKILL and len(before) < SHORT_STEPS

    (killed,) = clotho.run("run", "list")
    resumed = Finished.run(tmp_path, "run", "resume", killed["run_id"])
    print(f"\nkilled after step {len(before)} {resumed.digest[:16]}, unbroken {on_two_threads.digest[:16]}")
    assert resumed.digest == on_two_threads.digest
    assert [step["step"] for step in resumed.metrics] == list(range(1, SHORT_STEPS + 1))
    assert resumed.metrics[:2] == before[:2], "steps before the checkpoint were run again"
