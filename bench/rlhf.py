"""Fits a reward model to ticket pairs, and runs PPO against it alone. Exits 1 if a target is missed.

PPO sees the training prompts without their answers. Exact match is scored on the 200 held-out tickets.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import BUILD, TICKETS, Json
from measuring import Verdict, measure, print_table, print_verdicts

LEAST_ACCURACY = 0.9
LEAST_GAIN = 0.3
PPO = ["--steps", 30, "--max-tokens", 10, "--group-size", 16]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run rlhf", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = ["--seed", parser.parse_args().seed]
    with tempfile.TemporaryDirectory() as folder:

        def clotho(*arguments: object) -> Json:
            return measure(
                [BUILD / "clotho", *arguments, *seed, "--json"], CLOTHO_HOME=f"{folder}/home"
            ).output

        prompts = Path(folder, "prompts.jsonl")
        rows = map(json.loads, (TICKETS / "train.jsonl").read_text().splitlines())
        prompts.write_text("".join(json.dumps({"prompt": row["prompt"]}) + "\n" for row in rows))
        reward = clotho("train", "reward", "--data", TICKETS / "pairs.jsonl", "--name", "taste")
        ppo = clotho("train", "ppo", "--data", prompts, "--reward", "model:taste", "--no-eval", *PPO)
        before, after = clotho("eval", "tickets"), clotho("eval", "tickets", "--model", ppo["adapter"])
    results = [
        ("Reward model: pairs ranked right", reward["before"], reward["after"], reward),
        ("PPO: exact match", before, after, ppo),
    ]
    print_table(
        ["Held out", "Items", "Before", "After", "Steps", "Training (s)"],
        (
            [
                name,
                new["n"],
                f"{old['success']:.1%}",
                f"{new['success']:.1%}",
                run["steps"],
                round(run["train_s"]),
            ]
            for name, old, new, run in results
        ),
    )
    accuracy, gain = reward["after"]["success"], after["success"] - before["success"]
    verdicts = [
        Verdict(f"{accuracy:.1%} of pairs (target {LEAST_ACCURACY:.0%})", accuracy >= LEAST_ACCURACY),
        Verdict(f"{gain * 100:+.1f} points from PPO (target {LEAST_GAIN * 100:.0f})", gain >= LEAST_GAIN),
    ]
    return 0 if print_verdicts(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
