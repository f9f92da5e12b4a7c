"""`adapter export`, loaded by transformers, llama.cpp and Ollama; and `adapter import`, from peft."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from binary import Clotho
from common import Json
from llama import plain_server
from ollama import Ollama, running_ollama
from quickstart import TEST_SET, Finished, chat, success, success_in_transformers
from servers import post
from tiny import TINY_MODELS, save_adapter, save_model

SOME_TICKETS = TEST_SET[:20]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Ollama]:
    with running_ollama(tmp_path_factory.mktemp("ollama")) as ollama:
        yield ollama


def export(clotho: Clotho, name: str, output: Path, form: str, *flags: str) -> Path:
    result = clotho.run("adapter", "export", name, "--format", form, "--output", output, *flags)
    if result["kept"]:
        print(f"\n{form} in {result['dtype']} kept {result['kept']:.1%} of the change", end="")
    return output


@dataclass(frozen=True)
class Tuned:
    """The quickstart's adapter, and its score in Clotho on `SOME_TICKETS`."""

    clotho: Clotho
    name: str
    success: float

    def export(self, folder: Path, form: str, *flags: str) -> Path:
        return export(self.clotho, self.name, folder / form, form, *flags)

    def check(self, theirs: float) -> None:
        print(f"\nours {self.success:.1%}, theirs {theirs:.1%}, on {len(SOME_TICKETS)} tickets")
        assert round(self.success - theirs, 4) <= 0.10


@pytest.fixture(scope="module")
def tuned(quickstart: Finished, tmp_path_factory: pytest.TempPathFactory) -> Tuned:
    file = tmp_path_factory.mktemp("tickets") / "some.jsonl"
    file.write_text("".join(json.dumps(ticket) + "\n" for ticket in SOME_TICKETS))
    name = quickstart.result["adapter"]
    score = quickstart.clotho.run("eval", "tickets", "--eval-data", file, "--model", name)
    assert score["n"] == len(SOME_TICKETS) and score["success"] >= 0.8
    return Tuned(quickstart.clotho, name, score["success"])


def success_in_llama_cpp(url: str, tickets: list[Json] = SOME_TICKETS, **fields: Any) -> float:
    bodies = [{"messages": chat(ticket), "temperature": 0, "max_tokens": 24, **fields} for ticket in tickets]
    replies = [post(url + "/v1/chat/completions", body)["choices"][0]["message"] for body in bodies]
    return success([reply["content"] for reply in replies], tickets)


@pytest.mark.parametrize("form", ["peft", "merged"])
def test_transformers_keeps_the_gain(form: str, tuned: Tuned, tokenizer: Any, tmp_path: Path) -> None:
    folder = tuned.export(tmp_path, form)
    loader = AutoPeftModelForCausalLM if form == "peft" else AutoModelForCausalLM
    if form == "merged":
        tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = loader.from_pretrained(folder, dtype=torch.float32)
    tuned.check(success_in_transformers(model, tokenizer, SOME_TICKETS))


@pytest.mark.parametrize("dtype", [pytest.param("bf16", marks=pytest.mark.long), "q8_0"])
def test_llama_cpp_keeps_the_gain_of_a_merged_model(dtype: str, tuned: Tuned, tmp_path: Path) -> None:
    with plain_server(tuned.export(tmp_path, "gguf", "--dtype", dtype)) as url:
        tuned.check(success_in_llama_cpp(url))


def test_llama_cpp_keeps_the_gain_of_an_adapter(tuned: Tuned, gguf_file: Path, tmp_path: Path) -> None:
    with plain_server(gguf_file, "--lora", tuned.export(tmp_path, "gguf-lora")) as url:
        tuned.check(success_in_llama_cpp(url))
        # The server's cache holds these prompts as the adapter read them.
        without = success_in_llama_cpp(
            url, SOME_TICKETS[:5], lora=[{"id": 0, "scale": 0}], cache_prompt=False
        )
    print(f"without the adapter {without:.1%}, on 5")
    assert without <= 0.2


def test_ollama_keeps_the_gain(tuned: Tuned, ollama: Ollama, tmp_path: Path) -> None:
    ollama.create("tuned", tuned.export(tmp_path, "ollama"))
    replies = [ollama.chat("tuned", chat(ticket), 24)["message"]["content"] for ticket in SOME_TICKETS]
    tuned.check(success(replies, SOME_TICKETS))


@dataclass(frozen=True)
class Family:
    """SmolLM2's words under another family's rules, on a tiny model of that family."""

    template: str
    digits: str
    controls: list[str]
    """The first ends a turn, and the second starts a text."""
    lora: Json
    is_llama: bool = False

    def save_tokenizer(self, words: Path, folder: Path) -> Any:
        tokenizer = Tokenizer.from_file(str(words / "tokenizer.json"))
        pattern = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{self.digits}"
        pattern += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        split = pre_tokenizers.Split(Regex(pattern), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, bytes_only])
        tokenizer.add_special_tokens(self.controls)
        tokenizer.add_tokens(["<think>"])
        end, start = self.controls[:2]
        if self.is_llama:
            tokenizer.model.ignore_merges = True
            named = [(start, tokenizer.token_to_id(start))]
            tokenizer.post_processor = processors.TemplateProcessing(f"{start} $A", special_tokens=named)
        template = distribution("trl").locate_file(f"trl/chat_templates/{self.template}.jinja").read_text()
        saved = PreTrainedTokenizerFast(
            tokenizer_object=tokenizer,
            chat_template=template,
            eos_token=end,
            bos_token=start if self.is_llama else None,
        )
        saved.save_pretrained(folder)
        return saved


LLAMA_CONTROLS = ["<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"]
QWEN_CONTROLS = ["<|im_end|>", "<|im_start|>"]
PARTIAL = {"target_modules": ["q_proj", "k_proj", "down_proj"], "use_rslora": True}
FAMILIES = {
    "llama3-bf16-sharded": Family("llama3", r"\p{N}{1,3}", LLAMA_CONTROLS, PARTIAL, is_llama=True),
    "qwen2-f16-tied": Family("qwen2_5", r"\p{N}", QWEN_CONTROLS, {}),
    "qwen3-f32-sharded": Family("qwen3", r"\p{N}", QWEN_CONTROLS, {"layers_to_transform": [0, 2], **PARTIAL}),
}
TALK = [
    {"role": "user", "content": "I'LL pay $1234567 for\n\n  naïve café 日本語 🙂 (really)..."},
    {"role": "assistant", "content": 'It\'s {{ .Prompt }} and """ too.'},
    {"role": "user", "content": TEST_SET[0]["prompt"]},
]
TALKS = [TALK, [{"role": "system", "content": "Be brief."}, *TALK]]

# In nats, among the likeliest next tokens. docs/testing.md has the measured figures.
TOLERANCE = 0.03
Q8_0_TOLERANCE = 0.25


@dataclass(frozen=True)
class Imported:
    """A tiny model with an adapter from peft, imported as `tuned`, and one that is `blank`."""

    clotho: Clotho
    folder: Path
    tokenizer: Any
    model: Any

    def export(self, form: str, *flags: str, name: str = "tuned") -> Path:
        return export(self.clotho, name, self.folder / "-".join([name, form, *flags]), form, *flags)

    def tokens(self, talk: list[Json]) -> list[int]:
        return list(self.tokenizer.apply_chat_template(talk, add_generation_prompt=True, return_dict=False))

    def logprobs(self, model: Any, talk: list[Json]) -> torch.Tensor:
        with torch.no_grad():
            return model(torch.tensor([self.tokens(talk)]), logits_to_keep=1).logits[0, 0].log_softmax(-1)

    def gap(self, talk: list[Json], likeliest: list[Json]) -> float:
        """Between peft's log-probs and another program's, rank by rank."""
        ours = self.logprobs(self.model, talk)
        by_rank = ours.topk(len(likeliest)).values - torch.tensor([it["logprob"] for it in likeliest])
        by_token = [float(ours[it["id"]]) - it["logprob"] for it in likeliest if "id" in it]
        return max(map(abs, by_rank.tolist() + by_token))

    def gap_in_llama_cpp(self, model: Path, *flags: str | Path) -> float:
        gaps = []
        with plain_server(model, *flags) as url:
            for talk in TALKS:
                prompt = post(url + "/apply-template", {"messages": talk})["prompt"]
                tokens = post(url + "/tokenize", {"content": prompt, "add_special": True})["tokens"]
                assert tokens == self.tokens(talk)
                # It gives no log-probs with a token that is half a character, so it is made to say another.
                body = {"prompt": tokens, "n_predict": 1, "n_probs": 20, "logit_bias": [["!", 100]]}
                reply = post(url + "/completion", body)
                gaps.append(self.gap(talk, reply["completion_probabilities"][0]["top_logprobs"]))
        return max(gaps)


@pytest.fixture(scope="module", params=FAMILIES)
def imported(request: Any, model_dir: Path, tmp_path_factory: pytest.TempPathFactory) -> Imported:
    family, tiny, folder = (
        FAMILIES[request.param],
        TINY_MODELS[request.param],
        tmp_path_factory.mktemp("family"),
    )
    # As in Qwen, the embedding has rows to spare. Most widths suit q8_0, and the MLP's does not.
    base = save_model(tiny, folder, vocab_size=49_200, hidden_size=96)
    tokenizer, clotho = family.save_tokenizer(model_dir, base), Clotho(folder / "home")
    for name, deviation in [("blank", 0.0), ("tuned", 0.05)]:
        adapter = save_adapter(base, folder / name, deviation, **family.lora)
        file = adapter / "adapter_model.safetensors"
        save_file({key: it.to(tiny.dtype) for key, it in load_file(file).items()}, file)
        clotho.run("adapter", "import", adapter, "--name", name)
    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), adapter
    )
    return Imported(clotho, folder, tokenizer, model)


def test_each_family_is_the_same_model_in_transformers(imported: Imported) -> None:
    wanted = imported.logprobs(imported.model, TALK)
    for loader, folder in [
        (AutoPeftModelForCausalLM, imported.export("peft")),
        (AutoModelForCausalLM, imported.export("merged", "--dtype", "f32")),
    ]:
        found = imported.logprobs(loader.from_pretrained(folder, dtype=torch.float32), TALK)
        assert (found - wanted).abs().max() < 1e-4


def test_each_family_is_the_same_model_in_llama_cpp(imported: Imported) -> None:
    base = imported.export("gguf", name="blank")
    gaps = {
        "f16": imported.gap_in_llama_cpp(imported.export("gguf")),
        "q8_0": imported.gap_in_llama_cpp(imported.export("gguf", "--dtype", "q8_0")),
        "lora": imported.gap_in_llama_cpp(base, "--lora", imported.export("gguf-lora")),
    }
    untuned = imported.gap_in_llama_cpp(base)
    print("\n" + ", ".join(f"{name} {gap:.4f}" for name, gap in gaps.items()), f"(untuned {untuned:.2f})")
    assert max(gaps["f16"], gaps["lora"]) < TOLERANCE
    assert gaps["q8_0"] < Q8_0_TOLERANCE < untuned


def test_each_family_is_the_same_model_in_ollama(imported: Imported, ollama: Ollama) -> None:
    name = imported.folder.name
    ollama.create(name, imported.export("ollama"))
    for talk in TALKS:
        prompt = imported.tokenizer.apply_chat_template(talk, add_generation_prompt=True, tokenize=False)
        rendered = ollama.chat(name, talk, 1, _debug_render_only=True)["_debug_info"]["rendered_template"]
        assert (imported.tokenizer.bos_token or "") + rendered == prompt
        reply = ollama.chat(name, talk, 1, logprobs=True, top_logprobs=20)
        gap = imported.gap(talk, reply["logprobs"][0]["top_logprobs"])
        print(f"\n{gap:.4f}", end="")
        assert reply["prompt_eval_count"] == len(imported.tokens(talk))
        assert gap < TOLERANCE


@pytest.mark.parametrize("loader", [PreTrainedTokenizerFast, AutoTokenizer])
def test_llama_cpp_splits_text_as_smollm2_does(
    loader: Any, model_dir: Path, clotho: Clotho, tmp_path: Path
) -> None:
    """Saved again by AutoTokenizer, it has GPT-2's rules."""
    base = save_model(TINY_MODELS["llama3-bf16-sharded"], tmp_path, vocab_size=49_152)
    tokenizer = loader.from_pretrained(model_dir)
    tokenizer.save_pretrained(base)
    clotho.run("adapter", "import", save_adapter(base, tmp_path, 0.0))
    text = TALK[0]["content"] + "<|im_end|>  12  3"
    with plain_server(export(clotho, "adapter", tmp_path / "model.gguf", "gguf")) as url:
        tokens = post(url + "/tokenize", {"content": text, "add_special": True})["tokens"]
    assert tokens == tokenizer.encode(text)
