"""The plain losses of SFT, DPO and KTO on a fixed batch, against TRL's own trainers in f32.

Every loss is trivial before the first update. So Clotho takes a few steps, each on the whole batch, and
the loss and the gradient's norm of its next step are compared with TRL's under the adapter so far.
"""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
import trl
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM

from binary import Clotho
from common import TICKETS, Json

STEPS = 2
# We round to bf16. docs/testing.md has the measured figures.
TOLERANCE = 0.05
BASELINE_TOLERANCE = 0.2  # In nats: it is a small difference between the log-probs of very unlikely replies.
TRAINERS = {
    "sft": (trl.SFTTrainer, trl.SFTConfig),
    "dpo": (trl.DPOTrainer, trl.DPOConfig),
    "kto": (trl.KTOTrainer, trl.KTOConfig),
}


def batch(method: str) -> list[Json]:
    pairs = [json.loads(line) for line in (TICKETS / "pairs.jsonl").read_text().splitlines()[:4]]
    if method == "dpo":
        return pairs
    rows = [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in pairs]
    if method == "sft":
        return rows
    # With short replies of both labels, mismatched ones gain too, and the baseline is not clamped to 0.
    rows = [row | {"label": True} for row in rows]
    rows[-1] |= {"completion": "No", "label": False}
    return rows


def theirs(
    method: str, rows: list[Json], model_dir: Path, adapter: str, tokenizer: Any, scratch: Path
) -> Json:
    """TRL gets text, since from messages it would also train the newline that follows the end token."""

    def rendered(row: Json) -> Json:
        chat = [{"role": "user", "content": row["prompt"]}]
        return row | {
            "prompt": tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        }

    def base() -> Any:
        return AutoModelForCausalLM.from_pretrained(model_dir, dtype=torch.float32)

    trainer_class, config_class = TRAINERS[method]
    settings: Json = {"desirable_weight": 4 / 6, "undesirable_weight": 4 / 2} if method == "kto" else {}
    trainer = trainer_class(
        model=PeftModel.from_pretrained(base(), adapter, is_trainable=True),
        processing_class=tokenizer,
        train_dataset=Dataset.from_list([rendered(row) for row in rows]),
        args=config_class(
            output_dir=str(scratch),
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            per_device_train_batch_size=len(rows),
            max_steps=1,
            logging_steps=1,
            seed=0,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        ),
        **({} if method == "sft" else {"ref_model": base()}),
    )
    trainer.train()
    return trainer.state.log_history[0]


@pytest.mark.parametrize("method", TRAINERS)
def test_the_plain_loss_and_its_gradient_agree_with_trl(
    method: str, clotho: Clotho, model_dir: Path, tokenizer: Any, tmp_path: Path
) -> None:
    rows, data = batch(method), tmp_path / "batch.jsonl"
    # TRL shuffles KTO's rows once, and then mismatches each with the one before, as we do.
    data.write_text("".join(json.dumps(row) + "\n" for row in Dataset.from_list(rows).shuffle(seed=0)))
    flags = [
        "--data",
        data,
        "--eval-data",
        TICKETS / "test.jsonl",
        "--no-eval",
        "--no-shuffle",
        "--lr",
        "3e-4",
    ]
    flags += ["--model", model_dir] + ([] if method == "sft" else ["--sft-weight", "0"])
    adapter = clotho.run("train", method, *flags, "--steps", str(STEPS))["adapter_path"]
    first, *_, ours = clotho.run("train", method, *flags, "--steps", str(STEPS + 1))["metrics"]
    peer = theirs(method, rows, model_dir, adapter, tokenizer, tmp_path / "trl")

    figures = {"loss": ours["train/loss"], "grad_norm": ours["train/grad_norm"]}
    print("", *(f"{name}: {value:.4f}, TRL {peer[name]:.4f}" for name, value in figures.items()), sep="\n")
    assert figures == pytest.approx({name: peer[name] for name in figures}, rel=TOLERANCE)
    assert first["train/loss"] != pytest.approx(peer["loss"], rel=TOLERANCE), "the batch must tell them apart"
    if method == "kto":
        baseline = ours["reward/baseline"] / 0.1
        print(f"baseline: {baseline:.4f}, TRL {peer['kl']:.4f}")
        assert abs(baseline - peer["kl"]) < BASELINE_TOLERANCE < baseline
