"""`export --recipe`. TRL's is run, Axolotl validates its own, and Unsloth's is only read."""

import ast
import json
import os
import runpy
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import pytest

from binary import Clotho
from common import MODEL, ROOT, TICKETS, read_jsonl, write_jsonl
from sample_agents import conversation

AXOLOTL = ["axolotl==0.21.0", "addict==2.4.0", "colorama==0.4.6", "pillow==13.0.0"]
UNSLOTH = "unsloth==2026.10.9"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
MASKED = [
    {"role": "user", "content": "France?"},
    {"role": "assistant", "content": "London", "weight": 0},
    {"role": "user", "content": "No."},
    {"role": "assistant", "content": "Paris"},
]


@pytest.fixture
def stocked(clotho: Clotho, tmp_path: Path) -> Clotho:
    talks = [{"messages": MASKED}, *(conversation(nth, 1, 200, 200) for nth in range(3))]
    clotho.run("import", write_jsonl(tmp_path / "talks.jsonl", talks))
    return clotho


@pytest.fixture
def qwen3(tokenizer: Any, tmp_path: Path) -> Path:
    """SmolLM2's words in Qwen3's template."""
    tokenizer.save_pretrained(tmp_path / "qwen3")
    template = distribution("trl").locate_file("trl/chat_templates/qwen3.jinja").read_text()
    (tmp_path / "qwen3/chat_template.jinja").write_text(template)
    return tmp_path / "qwen3"


@pytest.mark.long
@pytest.mark.parametrize(("form", "file"), [("sft", "jsonl"), ("dpo", "parquet"), ("kto", "arrow")])
def test_trl_trains_and_the_adapter_comes_back(form: str, file: str, clotho: Clotho, tmp_path: Path) -> None:
    data = list(read_jsonl(TICKETS / ("pairs.jsonl" if form == "dpo" else "rated.jsonl")))[:4]
    clotho.run("import", write_jsonl(tmp_path / "rows.jsonl", [*data, conversation(0, 1, 100, 100)]))
    folder = tmp_path / "recipe"
    flags = ["--format", form, "--file-format", file, "--base-model", MODEL, "--lr", "5e-4", "--epochs", "3"]
    done = clotho.run("export", "--recipe", "trl", "--output", folder, *flags)
    # Every step sees every row, so that the losses can be compared.
    size = 2 if form == "kto" else 1
    steps = ["--batch-size", str(size), "--accumulate", str(done["rows"] // size)]
    subprocess.run([sys.executable, "train_trl.py", *steps], cwd=folder, check=True)
    history = json.loads((folder / "adapter/trainer_state.json").read_text())["log_history"]
    losses = [round(step["loss"], 3) for step in history if "loss" in step]
    print(f"\n{form} on {done['rows']} rows: losses {losses}")
    assert len(losses) == 3 and losses[-1] < losses[0]

    adapter = clotho.run("adapter", "import", folder / "adapter", "--name", "theirs")
    assert (adapter["rank"], adapter["alpha"]) == (32, 64)
    held_out = write_jsonl(tmp_path / "test.jsonl", list(read_jsonl(TICKETS / "test.jsonl"))[:2])
    assert clotho.run("eval", "tickets", "--eval-data", held_out, "--model", "theirs")["n"] == 2


@pytest.mark.parametrize("is_native", [True, False])
def test_the_scripts_teach_calls_and_no_masked_reply(
    is_native: bool, stocked: Clotho, qwen3: Path, model_dir: Path, tmp_path: Path
) -> None:
    from transformers import AutoTokenizer

    stocked.run("export", "--recipe", "trl", "--output", tmp_path / "recipe")
    script = runpy.run_path(str(tmp_path / "recipe/train_trl.py"))
    tokenizer = AutoTokenizer.from_pretrained(qwen3 if is_native else model_dir)
    assert script["knows_tools"](tokenizer) == is_native
    rows = list(script["load_rows"](tmp_path / "recipe/train.jsonl", tokenizer, 8192))
    assert len(rows) == 7 and all(row["completion"].endswith("<|im_end|>") for row in rows)
    assert "London" in rows[0]["prompt"] and "Paris" in rows[0]["completion"]
    for call, answer in zip(rows[1::2], rows[2::2], strict=True):
        assert "<tools>" in call["prompt"] and '", "arguments": {"' in call["completion"]
        assert "<tool_response>" in answer["prompt"] and "passes now" in answer["completion"]


VALIDATE = """
import json, sys, yaml
from axolotl.prompt_strategies.chat_template import load
from axolotl.utils.config import validate_config
from axolotl.utils.dict import DictDefault
from datasets import load_dataset
from transformers import AutoTokenizer

def validated(config):
    gpu = {"bf16": True, "n_gpu": 1, "compute_capability": "sm_90"}
    return validate_config(DictDefault(config), gpu, {"torch_version": "2.13.0"})

written = yaml.safe_load(open("axolotl.yaml"))
config = validated(json.loads(json.dumps(written)))
data = config.datasets[0]
assert not written.keys() - config.keys() and not written["datasets"][0].keys() - data.keys(), "unknown keys"
try:
    validated(written | {"load_in_4bit": False})
    sys.exit("QLoRA without 4 bits passed, so nothing is being validated")
except ValueError:
    pass

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
strategy = load(tokenizer, config, data)
rows = map(strategy.tokenize_prompt, load_dataset(data["ds_type"], data_files=data["path"], split="train"))
learnt = [tokenizer.decode([it for it in row["labels"] if it >= 0]) for row in rows]
json.dump(learnt, open("learnt.json", "w"))
"""


@pytest.mark.long
@pytest.mark.parametrize("file", ["jsonl", "parquet"])
def test_axolotl_accepts_the_config_and_learns_the_right_tokens(
    file: str, stocked: Clotho, qwen3: Path, tmp_path: Path
) -> None:
    # Only what validation needs, over our own torch and transformers.
    packages = Path(os.environ.get("CLOTHO_AXOLOTL", ROOT / ".venv-axolotl"))
    if not (packages / "axolotl").exists():
        subprocess.run(
            [*PIP, "install", "--no-deps", "--ignore-requires-python", "--target", packages, *AXOLOTL],
            check=True,
        )
    stocked.run("export", "--recipe", "axolotl", "--file-format", file, "--output", tmp_path)
    variables = {"PYTHONPATH": str(packages), "AXOLOTL_DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
    subprocess.run(
        [sys.executable, "-c", VALIDATE, qwen3], cwd=tmp_path, env=os.environ | variables, check=True
    )
    masked, *agents = json.loads((tmp_path / "learnt.json").read_text())
    assert "Paris" in masked and "London" not in masked and len(agents) == 3
    for learnt in agents:
        assert '", "arguments": {"' in learnt and "passes now" in learnt and "exit_code" not in learnt


@pytest.mark.long
def test_the_unsloth_script_passes_only_arguments_that_unsloth_has(stocked: Clotho, tmp_path: Path) -> None:
    subprocess.run([*PIP, "download", "--no-deps", "--dest", tmp_path, UNSLOTH], check=True)
    wheel = zipfile.ZipFile(next(tmp_path.glob("unsloth-*.whl")))
    script = Path(stocked.run("export", "--recipe", "unsloth", "--output", tmp_path)["recipe"]["file"])
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F", script], check=True)
    calls = [node for node in ast.walk(ast.parse(script.read_text())) if isinstance(node, ast.Call)]
    for name, module in [("from_pretrained", "loader"), ("get_peft_model", "llama")]:
        (call,) = (it for it in calls if ast.unparse(it.func) == f"FastLanguageModel.{name}")
        nodes = ast.walk(ast.parse(wheel.read(f"unsloth/models/{module}.py")))
        function = next(it for it in nodes if isinstance(it, ast.FunctionDef) and it.name == name)
        assert {it.arg for it in call.keywords} <= {it.arg for it in function.args.args}
