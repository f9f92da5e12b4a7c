"""A training run of the binary on the tickets, and how other programs' replies to them are scored."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from binary import Clotho
from common import TICKETS, Json

TRAIN = ("train", "grpo", "tickets")
TEST_SET = [json.loads(line) for line in (TICKETS / "test.jsonl").read_text().splitlines()]


def metrics(clotho: Clotho) -> list[Json]:
    """Of this home's only run, leaving out a line that is still being written."""
    text = "".join(file.read_text() for file in clotho.home.glob("runs/*/metrics.jsonl"))
    return [json.loads(line) for line in text.split("\n")[:-1]]


@dataclass(frozen=True)
class Finished:
    clotho: Clotho
    result: Json
    metrics: list[Json]

    @classmethod
    def run(cls, home: Path, *arguments: str) -> "Finished":
        clotho = Clotho(home)
        return cls(clotho, clotho.run(*arguments), metrics(clotho))

    @property
    def weights(self) -> Path:
        return Path(self.result["adapter_path"]) / "adapter_model.safetensors"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.weights.read_bytes()).hexdigest()


def chat(ticket: Json) -> list[Json]:
    return [{"role": "user", "content": ticket["prompt"]}]


def success(replies: list[str], tickets: list[Json]) -> float:
    pairs = zip(replies, tickets, strict=True)
    return sum(reply.strip() == ticket["answer"] for reply, ticket in pairs) / len(tickets)


def success_in_transformers(model: Any, tokenizer: Any, tickets: list[Json]) -> float:
    batch = tokenizer.apply_chat_template(
        list(map(chat, tickets)),
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
        return_dict=True,
    )
    output = model.generate(**batch, max_new_tokens=24, do_sample=False)
    return success(
        tokenizer.batch_decode(output[:, batch.input_ids.shape[1] :], skip_special_tokens=True), tickets
    )
