"""Log-probs and every adapter gradient, against transformers and peft in f32."""

import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from common import BUILD, TICKETS
from tiny import PLAIN_ROPE, TINY_MODELS, TINY_SHAPE, Tiny, save_adapter, save_model

PROBE = BUILD / "examples/probe"
TEMPERATURE = 0.7


@dataclass(frozen=True)
class Distance:
    """Log-probs differ in nats; gradients by the norm of the difference, over the reference's norm."""

    worst_logprob: float
    mean_logprob: float
    worst_tensor: float
    whole_gradient: float

    def is_within(self, tolerance: "Distance") -> bool:
        return all(value <= getattr(tolerance, name) for name, value in asdict(self).items())

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:.4f}" for name, value in asdict(self).items())


# We round weights and the inputs of matrix products to bf16. docs/testing.md has the measured figures.
TINY_TOLERANCE = Distance(worst_logprob=0.12, mean_logprob=0.02, worst_tensor=0.04, whole_gradient=0.025)
SMOLLM2_TOLERANCE = Distance(worst_logprob=0.4, mean_logprob=0.04, worst_tensor=0.09, whole_gradient=0.03)


@dataclass(frozen=True)
class Sequence:
    tokens: list[int]
    targets: list[int]
    weights: list[float]
    temperature: float = TEMPERATURE


@dataclass(frozen=True)
class Result:
    logprobs: torch.Tensor
    gradient: dict[str, torch.Tensor]

    def distance_to(self, reference: "Result") -> Distance:
        def shapes(result: Result) -> Any:
            return result.logprobs.shape, {name: tensor.shape for name, tensor in result.gradient.items()}

        assert shapes(self) == shapes(reference)
        gaps = (self.logprobs - reference.logprobs).abs()
        norms = torch.stack([tensor.norm() for tensor in reference.gradient.values()])
        errors = torch.stack([(self.gradient[name] - g).norm() for name, g in reference.gradient.items()])
        figures = gaps.max(), gaps.mean(), (errors / norms).max(), errors.norm() / norms.norm()
        return Distance(*map(float, figures))


@dataclass(frozen=True)
class Case:
    model: Path
    adapter: Path
    sequences: list[Sequence]

    def ours(self, kernel_path: str) -> Result:
        file = self.adapter.with_name(f"gradient-{kernel_path}.safetensors")
        request = json.dumps([asdict(sequence) for sequence in self.sequences])
        logprobs = probe(self.model, self.adapter, kernel_path, file, request=request)
        return Result(torch.cat([torch.tensor(row) for row in logprobs]), load_file(file))

    def theirs(self, base: Any) -> Result:
        """One sequence at a time, so nothing is shared, packed or padded."""
        model = PeftModel.from_pretrained(base, self.adapter, is_trainable=True)
        logprobs = []
        for sequence in self.sequences:
            tokens, targets = torch.tensor(sequence.tokens), torch.tensor(sequence.targets)
            logits = model(tokens[None], logits_to_keep=targets - 1).logits[0].float() / sequence.temperature
            picked = logits.log_softmax(-1).gather(1, tokens[targets, None])[:, 0]
            (picked @ torch.tensor(sequence.weights)).backward()
            logprobs.append(picked.detach())
        trained = {name.replace(".default", ""): p for name, p in model.named_parameters() if p.requires_grad}
        return Result(torch.cat(logprobs), {name: p.grad for name, p in trained.items()})

    def base(self, dtype: torch.dtype = torch.float32, **settings: Any) -> Any:
        return AutoModelForCausalLM.from_pretrained(self.model, dtype=dtype, **settings)

    def check(self, kernel_paths: list[str], tolerance: Distance) -> None:
        reference = self.theirs(self.base())
        distances = {path: self.ours(path).distance_to(reference) for path in kernel_paths}
        for_scale = {}
        if any("bf16" in path for path in kernel_paths):  # On other processors it takes torch minutes.
            for_scale["their bf16"] = self.theirs(self.base(torch.bfloat16)).distance_to(reference)
        print(f"\n{len(reference.logprobs)} log-probs, {len(reference.gradient)} gradient tensors")
        for name, distance in (distances | for_scale).items():
            print(f"{name:>12}: {distance}")
        assert {path for path, distance in distances.items() if not distance.is_within(tolerance)} == set()


def probe(*arguments: str | Path, request: str = "") -> Any:
    return json.loads(subprocess.check_output([PROBE, *arguments], input=request, text=True))


def weighted(tokens: list[int], targets: range) -> Sequence:
    return Sequence(tokens, list(targets), torch.randn(len(targets)).tolist())


def tiny_case(tiny: Tiny, folder: Path) -> Case:
    save_model(tiny, folder)

    def draw(length: int) -> list[int]:
        return torch.randint(TINY_SHAPE["vocab_size"], (length,)).tolist()

    system = draw(19)
    prompts = [system + draw(14), system + draw(51)]
    replies = [draw(1), draw(23), draw(190), draw(260)]
    sequences = [weighted(p + r, range(len(p), len(p + r))) for p in prompts for r in replies]
    sequences += [
        weighted(sequences[1].tokens, range(1, 50, 3)),  # A twin, with scattered targets in shared rows.
        weighted(prompts[0], range(10, 33)),  # A prefix of others.
        weighted(draw(2), range(1, 2)),
    ]
    return Case(folder / "model", save_adapter(folder / "model", folder, deviation=0.05), sequences)


@pytest.mark.parametrize("name", TINY_MODELS)
def test_a_tiny_model_agrees_on_every_kernel_path(name: str, tmp_path: Path) -> None:
    tiny_case(TINY_MODELS[name], tmp_path).check(probe("paths"), TINY_TOLERANCE)


def test_smollm2_agrees_on_every_vector_path(model_dir: Path, tokenizer: Any, tmp_path: Path) -> None:
    torch.manual_seed(0)
    sequences = []
    for row in map(json.loads, (TICKETS / "train.jsonl").read_text().splitlines()[:3]):
        chat = [{"role": "user", "content": row["prompt"]}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        for reply in ("{}", "The value is {}.", "The value that you asked for is {}. Can I help with more?"):
            tokens = prompt + tokenizer.encode(reply.format(row["answer"]) + tokenizer.eos_token)
            sequences.append(weighted(tokens, range(len(prompt), len(tokens))))
    case = Case(model_dir, save_adapter(model_dir, tmp_path, deviation=0.02), sequences)
    case.check([path for path in probe("paths") if path != "plain"] or ["plain"], SMOLLM2_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "ignored", "neutral"),
    [
        ("llama3-bf16-sharded", "input_layernorm.weight", 1.0),
        ("qwen2-f16-tied", "k_proj.bias", 0.0),
        ("qwen3-f32-sharded", "k_norm.weight", 1.0),
    ],
)
def test_the_tolerance_catches_an_ignored_weight(
    name: str, ignored: str, neutral: float, tmp_path: Path
) -> None:
    case = tiny_case(TINY_MODELS[name], tmp_path)
    wrong = case.base()
    last = [parameter for key, parameter in wrong.named_parameters() if key.endswith(ignored)][-1]
    torch.nn.init.constant_(last, neutral)
    assert not case.ours("auto").distance_to(case.theirs(wrong)).is_within(TINY_TOLERANCE)


def test_the_tolerance_catches_ignored_rope_scaling(tmp_path: Path) -> None:
    case = tiny_case(TINY_MODELS["llama3-bf16-sharded"], tmp_path)
    wrong = case.base(rope_parameters=dict(PLAIN_ROPE))
    assert not case.ours("auto").distance_to(case.theirs(wrong)).is_within(TINY_TOLERANCE)
