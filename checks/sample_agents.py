"""Seeded conversations of an agent that works through this repository's source, with unlike tools."""

import json
import random
from functools import cache

from common import ROOT, Json
from scripted import Call, Reply

ARGUMENTS: dict[str, Json] = {
    "terminal": {"command": "cargo test", "timeout": 30},
    "read_file": {"path": "src/lib.rs", "lines": [1, 40]},
    "search": {"path": ["src", "docs"], "options": {"pattern": "naïve", "exact": True}},
}
TYPES = {str: "string", int: "integer", list: "array", dict: "object"}


def schema(name: str) -> Json:
    properties = {key: {"type": TYPES[type(value)]} for key, value in ARGUMENTS[name].items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


@cache
def source() -> str:
    """Of a crate that handles no secrets, so that nothing in it is redacted."""
    return "".join(file.read_text() for file in sorted((ROOT / "crates/engine/src").rglob("*.rs")))


def conversation(nth: int, steps: int, thought: int, output: int) -> Json:
    """In OpenAI's form. Each step thinks for about `thought` characters, and gets about `output` back."""
    rng = random.Random(nth)

    def text(length: int) -> str:
        start = rng.randrange(len(source()) - 2 * length)
        return f"Task {nth}: " + source()[start : start + rng.randint(length // 2, length * 3 // 2)].strip()

    names = rng.sample(sorted(ARGUMENTS), 2)
    messages: list[Json] = [{"role": "user", "content": f"Why does test {nth} fail?"}]
    for step in range(steps):
        # The first step and the last two are short, since they are protected.
        scale = 1 if 0 < step < steps - 2 else 10
        used = names[: rng.randint(1, 2)]
        calls = tuple(Call(name, ARGUMENTS[name], f"call_{step}_{name}") for name in used)
        messages.append(Reply(reasoning=text(thought // scale), calls=calls).message())
        for call in calls:
            result = {"output": text(output // scale // len(calls)), "exit_code": 0}
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    messages.append({"role": "assistant", "content": f"Test {nth} passes now."})
    return {"messages": messages, "tools": [schema(name) for name in names]}
