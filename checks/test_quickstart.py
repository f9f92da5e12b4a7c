"""The `clotho` binary on the real model: it learns, others can use what it learnt, and it repeats itself."""

import signal
import time
from pathlib import Path
from typing import Any

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file

from binary import Clotho
from quickstart import TEST_SET, TRAIN, Finished, metrics, success_in_transformers

SHORT_STEPS = 6
SHORT_RUN = (*TRAIN, "--steps", str(SHORT_STEPS), "--checkpoint-every", "2", "--seed", "1", "--no-eval")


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


@pytest.mark.long
def test_transformers_and_peft_reproduce_the_score(quickstart: Finished, tokenizer: Any) -> None:
    model = AutoPeftModelForCausalLM.from_pretrained(quickstart.result["adapter_path"], dtype=torch.float32)
    theirs = success_in_transformers(model, tokenizer, TEST_SET)
    ours = quickstart.result["after"]
    print(f"\nours {ours['success']:.1%}, theirs {theirs:.1%}, on {len(TEST_SET)} tickets")
    assert ours["n"] == len(TEST_SET)
    assert round(abs(theirs - ours["success"]), 4) <= 0.03


@pytest.mark.long
def test_one_thread_gives_the_same_adapter_as_two(on_two_threads: Finished, tmp_path: Path) -> None:
    on_one = Finished.run(tmp_path, *SHORT_RUN, "--threads", "1")
    print(f"\none thread {on_one.digest[:16]}, two {on_two_threads.digest[:16]}")
    assert on_one.digest == on_two_threads.digest


@pytest.mark.long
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
