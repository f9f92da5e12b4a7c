"""Teaches SmolLM2-135M to use a terminal: a short SFT warm-up, then GRPO. Exits 1 if a target is missed.

The warm-up imitates a scripted teacher on a few training tasks. Every command, the teacher's too,
runs in a real sandbox.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

from common import BUILD, Json
from measuring import Run, Verdict, measure, print_table, print_verdicts
from scripted import Call, Reply, Scripted, running

MOST_WARM = 0.5
LEAST_GAIN = 0.25

DEMONSTRATIONS = 24
WARM_UP = ["--batch-size", 4, "--epochs", 2]
GRPO = ["--steps", 40]

# The first of these words that a task has says which command does it.
COMMANDS = {
    "copy": "cp {source} {target}",
    "first line": "head -n 1 {source} > {target}",
    "last line": "tail -n 1 {source} > {target}",
    "number of lines": "wc -l < {source} > {target}",
    "sorted": "sort {source} > {target}",
}


def solve(task: str) -> str:
    files = re.findall(r"\w+\.txt", task)
    if text := re.search(r'exactly: (.+)|"(.+)"', task):
        return f'echo "{text[1] or text[2]}" > {files[0]}'
    source, target = files if task.startswith(("Copy", "Save")) else reversed(files)
    command = next(command for words, command in COMMANDS.items() if words in task.lower())
    return command.format(source=source, target=target)


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def clotho(self, *arguments: object) -> Run:
        return measure([BUILD / "clotho", *arguments, "--json"], CLOTHO_HOME=str(self.folder / "home"))

    def demonstrate(self, tasks: int) -> Path:
        """The teacher's conversations, as the endpoint saw them."""
        rows: dict[str, Json] = {}

        def teach(request: Json) -> Reply:
            task = next(message["content"] for message in request["messages"] if message["role"] == "user")
            if request["messages"][-1]["role"] != "tool":
                return Reply(calls=(Call("terminal", {"command": solve(task)}),))
            reply = Reply("Done.")
            rows[task] = {"messages": [*request["messages"], reply.message()], "tools": request["tools"]}
            return reply

        with running(Scripted()) as teacher:
            teacher.otherwise = teach
            self.clotho(
                *["env", "process", "terminal-test", "--env.total_steps", tasks, "--env.group_size", 1],
                *["--env.data_path_to_save_groups", self.folder / "groups.jsonl"],
                *["--env.tokenizer_name", "HuggingFaceTB/SmolLM2-135M-Instruct"],
                *["--openai.base_url", teacher.url, "--openai.model_name", "teacher"],
            )
        data = self.folder / "demonstrations.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for _, row in sorted(rows.items())))
        return data


def row(name: str, score: Json, run: Json | None = None) -> list[object]:
    cost = [run["steps"], round(run["train_s"])] if run else ["", ""]
    return [name, f"{score['success']:.1%}", f"{score['low']:.0%} to {score['high']:.0%}", *cost]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run terminal", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = ["--seed", parser.parse_args().seed]
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        data = lab.demonstrate(DEMONSTRATIONS)
        base = lab.clotho("eval", "terminal-test").output
        sft = lab.clotho(
            "train", "sft", "--data", data, "--name", "warm", "--no-eval", *WARM_UP, *seed
        ).output
        grpo = lab.clotho("train", "grpo", "terminal-test", "--model", "warm", *GRPO, *seed).output
    warm, trained = grpo["before"], grpo["after"]
    print_table(
        [f"{base['n']} held-out tasks", "Success", "95% interval", "Steps", "Training (s)"],
        [row("The base model", base), row("After SFT", warm, sft), row("After GRPO", trained, grpo)],
    )
    start, gain = warm["success"], trained["success"] - warm["success"]
    verdicts = [
        Verdict(f"{start:.1%} after the warm-up (target: under {MOST_WARM:.0%})", start < MOST_WARM),
        Verdict(f"{gain * 100:+.1f} points from GRPO (target {LEAST_GAIN * 100:.0f})", gain >= LEAST_GAIN),
    ]
    return 0 if print_verdicts(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
