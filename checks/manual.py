"""A reader of the manual: an empty folder and home, with what the pages take for granted."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile

from binary import Clotho, write_tiny_model
from common import BUILD, MODEL, ROOT, write_jsonl
from hub import Hub
from scripted import Reply, Scripted, running

PROMPTS = [" ".join(words) for words in product(["say", "red", "blue", "one", "two"], repeat=3)]
ROWS = [{"prompt": prompt, "answer": "2", "tests": "assert False"} for prompt in PROMPTS]
SETTINGS = {
    "steps": 2,
    "max_tokens": 4,
    "rank": 2,
    "threads": 1,
    "refill_rounds": 1,
    "keep_equal_groups": True,
}
# A kind of tokenizer that GGUF can hold, with as many letters as the tiny model has room for.
LETTERS = {token: nth for nth, token in enumerate(["<unk>", "<turn>", "<end>", *"sayrdbluontĠ2"])}
BYTE_LEVEL = {
    "model": {"type": "BPE", "vocab": LETTERS, "merges": []},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
}
ELSEWHERE = re.compile(r"http://(localhost|127\.0\.0\.1):(11434|8000|8080)/v1")
ENDLESS = re.compile(r"^clotho (serve|api|env serve)\b|^clotho (import|judge|improve)\b.* --watch")


@dataclass
class Reader:
    folder: Path
    environment: dict[str, str]
    upstream: str

    def run(self, line: str) -> None:
        """One that goes on for ever is stopped once it has spoken, and must then end well."""
        line = ELSEWHERE.sub(self.upstream, line)
        is_endless = ENDLESS.search(line)
        if is_endless:
            line = f"exec {line}" + " --port 0" * (line.split()[1] in ("serve", "api"))
        with (
            NamedTemporaryFile() as log,
            subprocess.Popen(
                ["sh", "-c", line],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                process_group=0,
            ) as process,
        ):
            said, deadline = Path(log.name).read_text, time.monotonic() + 60
            try:
                if is_endless:
                    while not re.search("Listening|Watching|Following", said()) and process.poll() is None:
                        assert time.monotonic() < deadline, said()
                        time.sleep(0.05)
                    process.terminate()
                process.communicate(b"typed-key\n", timeout=120)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            # The tiny model cannot do a real task, so GRPO may find no lesson, and the gate may refuse it.
            assert process.returncode in (0, 3) or "error: nothing to learn" in said(), f"$ {line}\n{said()}"


def put_in_cache(cache: Path, kind: str, name: str) -> Path:
    repo, commit = cache / f"{kind}s--{name.replace('/', '--')}", "1" * 40
    (repo / "snapshots" / commit).mkdir(parents=True)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    return repo / "snapshots" / commit


def stock(folder: Path, cache: Path) -> None:
    """The models, datasets and files that the pages name."""
    for name in (MODEL, "Qwen/Qwen3-0.6B", "Qwen/Qwen3-8B"):
        file = write_tiny_model(put_in_cache(cache, "model", name)) / "tokenizer.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | BYTE_LEVEL))
    maths = [{"question": prompt, "answer": "#### 2"} for prompt in PROMPTS]
    for name, subset, rows in [
        ("openai/gsm8k", "main", maths),
        ("owner/name", "subset", ROWS),
        ("bigcode/humanevalpack", "python", ROWS[:30]),
    ]:
        (files := put_in_cache(cache, "dataset", name) / subset).mkdir()
        write_jsonl(files / "train-00000-of-00001.parquet", rows[20:])
        write_jsonl(files / "test-00000-of-00001.parquet", rows[:20])  # The reader goes by the content.

    for name in ("data.jsonl", "test.jsonl", "held-out.jsonl", "prompts.jsonl"):
        write_jsonl(folder / name, ROWS[:40])
    for name, prompts in [
        ("questions", PROMPTS),
        ("maths", PROMPTS[:2]),
        ("rated", PROMPTS[9:]),
        ("test", PROMPTS[:9]),
    ]:
        lines = (f"{prompt},2,{nth % 2}\n" for nth, prompt in enumerate(prompts))
        (folder / f"{name}.csv").write_text("prompt,answer,label\n" + "".join(lines))
    rated = ({"prompt": prompt, "completion": "yes", "label": True} for prompt in PROMPTS)
    pairs = ({"prompt": f"please {prompt}", "chosen": "yes", "rejected": "no"} for prompt in PROMPTS)
    write_jsonl(folder / "chats.jsonl", [*rated, *pairs])
    (folder / "tools.json").write_text(json.dumps([{"name": "terminal", "parameters": {}}]))
    (folder / ".hermes").mkdir()
    shutil.copy(ROOT / "crates/cli/tests/data/state-0.19.db", folder / ".hermes/state.db")


@contextmanager
def seated(folder: Path) -> Iterator[Reader]:
    clotho, cache = Clotho(folder / ".clotho"), folder / "cache"
    stock(folder, cache)
    clotho.home.mkdir()
    (clotho.home / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in SETTINGS.items()))
    with running(Scripted()) as upstream, running(Hub(1 << 30)) as hub:
        upstream.otherwise = lambda request: Reply("Verdict: good")
        environment = {
            "PATH": f"{BUILD.resolve()}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": "1",
            "HF_ENDPOINT": hub.url,
            "HF_TOKEN": "hf_mock",
            "MY_KEY": "mock",
            "WANDB_MODE": "offline",
            "SLURM_ARRAY_TASK_ID": "0",
        }
        yield Reader(folder, environment, upstream.url)


def steps(page: Path) -> Iterator[str]:
    """Shell commands: the page's own for `clotho`, and one for each file that it says to save."""
    blocks = r"(?:[Ss]ave this as `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```"
    for name, language, text in re.findall(blocks, page.read_text(), re.S | re.M):
        if name:
            yield f"printf %s {shlex.quote(text)} > {name}"
        elif language == "sh":
            lines = (re.sub(r"\s+# .*", "", line) for line in re.sub(r"\\\n\s*", "", text).splitlines())
            yield from (line for line in lines if re.match(r"(\w+=\S+ )*clotho ", line))
