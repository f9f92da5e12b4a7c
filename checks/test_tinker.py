"""The real Tinker SDK against `serve`, and `--backend tinker` against a real SkyRL server."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from pytest import approx

from binary import Clotho
from common import MODEL, ROOT, Json, write_jsonl
from tinkering import sdk, skyrl

pytestmark = pytest.mark.long


def under_peft(model_dir: Path, adapter: Path, tokens: list[int]) -> list[float]:
    """The log-prob of each token after the first."""
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(model_dir, dtype=torch.float32)
    with torch.no_grad():
        logits = PeftModel.from_pretrained(base, adapter)(torch.tensor([tokens[:-1]])).logits[0]
    return list(logits.log_softmax(-1)[range(len(logits)), tokens[1:]].tolist())


@pytest.mark.parametrize("version", ["0.43.0", "0.25.0"])
def test_the_sdk_trains_samples_saves_and_reloads(
    version: str, clotho: Clotho, model_dir: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    script: list[str | Path] = [sdk(version), "-W", "ignore", ROOT / "checks/tinker_script.py"]
    with clotho.serve("--model", MODEL) as served:
        monkeypatch.setenv("TINKER_BASE_URL", served.url)
        arguments = [served.url, MODEL, sysconfig.get_path("purelib")]
        output = subprocess.check_output([*script, *arguments], env=os.environ | {"TINKER_TELEMETRY": "0"})
        seen = json.loads(output.splitlines()[-1])
        clotho.run("adapter", "export", seen["path"], "--format", "peft", "--output", tmp_path / "peft")
    losses = seen["losses"]
    print(
        f"\nSDK {version}: loss {losses[0]:.2f} to {losses[-1]:.3f}, {seen['base']!r} to {seen['tuned'][0]!r}"
    )

    assert seen["version"] == version
    assert seen["tuned"] == [" purple giraffe."] * 2 and "giraffe" not in seen["base"]
    assert seen["sampler"] == [None, *seen["trainer"]]
    assert seen["reloaded"] == seen["saved"] and seen["resumed"] == losses[2:5]
    assert seen["norms"] == approx(dict.fromkeys(seen["norms"], seen["norms"]["cross_entropy"]), rel=1e-4)
    assert seen["wide"] == seen["trainer"] and seen["chunked"] == approx(-seen["trainer"][0], rel=1e-5)
    assert {"adapter_config.json", "adapter_model.safetensors"} <= set(seen["files"])
    assert "sampler_weights/final" in seen["kept"] and "weights/halfway" not in seen["kept"]
    assert "lm_head" in json.loads((tmp_path / "peft/adapter_config.json").read_text())["target_modules"]
    assert under_peft(model_dir, tmp_path / "peft", seen["tokens"]) == approx(seen["trainer"], abs=0.4)


def test_skyrl_learns_by_sft_and_grpo_with_the_local_backends_gradients(
    clotho: Clotho, model_dir: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """SFT teaches it to say `red` three times in four and else `blue`. GRPO then rewards `blue`."""
    asks = [{"prompt": f"Colour {number}?"} for number in range(10, 58)]
    mixed = write_jsonl(
        tmp_path / "mixed.jsonl",
        (it | {"answer": "red" if nth % 4 else "blue"} for nth, it in enumerate(asks[:40])),
    )
    blue = write_jsonl(tmp_path / "blue.jsonl", (it | {"answer": "blue"} for it in asks[:40]))
    held_out = {
        colour: write_jsonl(tmp_path / f"test-{colour}.jsonl", (it | {"answer": colour} for it in asks[40:]))
        for colour in ["red", "blue"]
    }
    pairs = write_jsonl(
        tmp_path / "pairs.jsonl", (it | {"chosen": "green", "rejected": "red red"} for it in asks)
    )
    common = ["--rank", "8", "--max-tokens", "4", "--no-eval"]

    def success(model: str, colour: str) -> float:
        """On the local engine, and so with the adapter as it was downloaded."""
        flags = ["--reward", "exact", "--max-tokens", "4", "--eval-data", held_out[colour]]
        return float(clotho.run("eval", blue, "--model", model, *flags)["success"])

    def train(*arguments: str | Path, backend: str = "tinker") -> Json:
        return dict(clotho.run("train", *arguments, *common, "--backend", backend))

    # By its folder, so that the server needs no hub.
    clotho.run("config", "set", "model", model_dir.resolve())
    with skyrl(str(model_dir.resolve()), tmp_path) as url:
        monkeypatch.setenv("TINKER_BASE_URL", url)
        monkeypatch.setenv("TINKER_API_KEY", "tml-none")
        train("sft", "--data", mixed, "--name", "sft", "--batch-size", "4", "--steps", "9", "--no-shuffle")
        grpo = train(
            *("grpo", blue, "--reward", "exact", "--model", "sft", "--name", "grpo", "--lr", "2e-4"),
            *("--steps", "4", "--batch-size", "16", "--refill-rounds", "0", "--max-staleness", "1"),
        )
        # Slopes of both signs, in rows of unlike lengths: any error in the correction changes the norm.
        dpo = ["dpo", "--data", pairs, "--model", "sft", "--batch-size", "2", "--steps", "1"]
        there, local = (train(*dpo, backend=backend)["metrics"][0] for backend in ["tinker", "local"])
        path = clotho.run("adapter", "show", "grpo")["tinker_path"]
        clotho.run("adapter", "export", path, "--format", "peft", "--output", tmp_path / "peft")

    clotho.run("adapter", "import", tmp_path / "peft", "--name", "exported")
    scores = {f"{m} {c}": success(m, c) for m, c in [(MODEL, "red"), ("sft", "red"), ("exported", "blue")]}
    rewards = [step["reward/mean"] for step in grpo["metrics"]]
    print(f"\nHeld out: {scores}. GRPO's rewards: {rewards}")
    assert list(scores.values()) == [0, 1, 1]
    for metric in ["train/loss", "train/grad_norm"]:
        print(f"DPO's {metric}: {there[metric]:.3f} on SkyRL, {local[metric]:.3f} here")
        assert there[metric] == approx(local[metric], rel=0.1)
