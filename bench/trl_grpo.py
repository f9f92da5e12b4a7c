"""Time TRL's GRPO trainer on one of the two benchmark workloads and print one JSON line.

step   seconds per step on GSM8K, fixed completion length
learn  held-out exact match on the ticket task, and the time it took
"""

import argparse
import contextlib
import json
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from common import MODEL, TICKETS
from inputs import download_gsm8k

Json = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    field: str
    prompts: int
    group: int
    tokens: int
    steps: int


WORKLOADS = {
    "step": Workload(field="question", prompts=2, group=16, tokens=128, steps=4),
    "learn": Workload(field="prompt", prompts=4, group=8, tokens=24, steps=30),
}

# Without instructions for bf16, torch emulates it many times more slowly, which would flatter us.
FASTER_DTYPE = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def load(file: Path, field: str) -> list[Json]:
    with file.open(encoding="utf-8") as lines:
        rows = map(json.loads, lines)
        return [{"prompt": [{"role": "user", "content": r[field]}], "answer": r["answer"]} for r in rows]


def ticket_reward(completions: list[list[Json]], answer: list[str], **_: Any) -> list[float]:
    """The share of the reply that is the answer: 1 when it is the answer alone, 0 when absent."""
    replies = [c[0]["content"].strip() for c in completions]
    return [len(a) / len(r) if a in r else 0.0 for r, a in zip(replies, answer, strict=True)]


def varied_reward(completions: list[list[Json]], **_: Any) -> list[float]:
    """Differs within a group, so that no group is skipped as carrying no signal."""
    return [len(c[0]["content"]) / 1000 for c in completions]


def exact_match(model: Any, tokenizer: Any, rows: list[Json]) -> float:
    model.eval()
    prompts = [r["prompt"] for r in rows]
    batch = tokenizer.apply_chat_template(
        prompts, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    with torch.no_grad():
        out = model.generate(**batch, max_new_tokens=24, do_sample=False, use_cache=True)
    replies = tokenizer.batch_decode(out[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    return statistics.fmean(reply.strip() == r["answer"] for reply, r in zip(replies, rows, strict=True))


class StepClock(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.start)


def train(args: argparse.Namespace, scratch: Path) -> Json:
    work, learning = WORKLOADS[args.workload], args.workload == "learn"
    data = TICKETS / "train.jsonl" if learning else args.gsm8k or download_gsm8k(scratch)
    sequences = work.prompts * work.group

    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    clock = StepClock()
    trainer = trl.GRPOTrainer(
        model=AutoModelForCausalLM.from_pretrained(args.model, dtype=getattr(torch, args.dtype)),
        processing_class=tokenizer,
        reward_funcs=ticket_reward if learning else varied_reward,
        train_dataset=Dataset.from_list(load(data, work.field)),
        peft_config=LoraConfig(r=32, lora_alpha=32, target_modules="all-linear"),
        callbacks=[clock],
        args=trl.GRPOConfig(
            output_dir=str(scratch),
            use_cpu=True,
            bf16=args.dtype == "bfloat16",
            gradient_checkpointing=False,
            per_device_train_batch_size=args.micro_batch,
            gradient_accumulation_steps=sequences // args.micro_batch,
            num_generations=work.group,
            max_completion_length=work.tokens,
            generation_kwargs=None if learning else {"min_new_tokens": work.tokens},
            max_steps=args.steps or work.steps,
            shuffle_dataset=False,
            learning_rate=args.lr,
            lr_scheduler_type="constant",
            adam_beta2=0.95,
            beta=0.0,
            seed=args.seed,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        ),
    )
    trainer.train()
    steps = [entry for entry in trainer.state.log_history if "reward" in entry]
    result: Json = {
        "peer": f"trl {trl.__version__}, torch {torch.__version__}",
        "seconds": clock.seconds,
        "tokens": sum(round(step["completions/mean_length"] * sequences) for step in steps),
        "step_s": round(statistics.median(clock.seconds[1:] or clock.seconds), 2),
        "train_s": round(sum(clock.seconds), 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    if learning:
        result["rewards"] = [round(step["reward"], 2) for step in steps]
    if learning and not args.no_eval:
        result["exact_match"] = exact_match(trainer.model, tokenizer, load(args.test, "prompt"))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--dtype", default=FASTER_DTYPE, choices=["bfloat16", "float32"])
    parser.add_argument("--micro-batch", type=int, default=8, choices=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gsm8k", type=Path, help="JSONL of question and answer, in place of the download")
    parser.add_argument("--test", type=Path, default=TICKETS / "test.jsonl")
    parser.add_argument("--no-eval", action="store_true", help="skip the evaluation that ends `learn`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        result = train(args, Path(scratch))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
