"""Time one of TRL's offline trainers for an epoch on a file of tickets, and print one JSON line."""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer

from common import MODEL, TICKETS, Json
from trl_grpo import FASTER_DTYPE, StepClock, exact_match, load

METHODS = {
    "sft": (trl.SFTTrainer, trl.SFTConfig, 2e-4),
    "dpo": (trl.DPOTrainer, trl.DPOConfig, 1e-4),
    "kto": (trl.KTOTrainer, trl.KTOConfig, 1e-4),
}
ROLES = {"prompt": "user", "completion": "assistant", "chosen": "assistant", "rejected": "assistant"}


def conversation(row: Json) -> Json:
    row = {"completion" if key == "answer" else key: value for key, value in row.items()}
    return {k: [{"role": ROLES[k], "content": v}] if k in ROLES else v for k, v in row.items()}


def train(args: argparse.Namespace, scratch: str) -> Json:
    trainer_class, config_class, lr = METHODS[args.method]
    rows = [conversation(json.loads(line)) for line in args.data.read_text().splitlines()]
    tokenizer, clock = AutoTokenizer.from_pretrained(MODEL), StepClock()
    trainer = trainer_class(
        model=AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, FASTER_DTYPE)),
        processing_class=tokenizer,
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(r=32, lora_alpha=32, target_modules="all-linear"),
        callbacks=[clock],
        args=config_class(
            output_dir=scratch,
            use_cpu=True,
            bf16=FASTER_DTYPE == "bfloat16",
            gradient_checkpointing=False,
            per_device_train_batch_size=16,
            num_train_epochs=1,
            learning_rate=lr,
            lr_scheduler_type="constant",
            adam_beta2=0.95,
            seed=0,
            save_strategy="no",
            report_to="none",
        ),
    )
    trainer.train()
    tokenizer.padding_side = "left"
    return {
        "peer": f"trl {trl.__version__}, torch {torch.__version__}",
        "steps": len(clock.seconds),
        "train_s": sum(clock.seconds),
        "exact_match": exact_match(trainer.model, tokenizer, load(TICKETS / "test.jsonl", "prompt")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        result = train(args, scratch)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
