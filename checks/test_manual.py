"""The commands of the README, the docs and the skills work as printed, and their links lead somewhere."""

import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from binary import Clotho
from common import BUILD, ROOT
from manual import seated, steps
from servers import announcing, listening

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("crates/app/skills/*/*.md")),
]

RATINGS = "clotho import chats.jsonl"
ADAPTER = "clotho train sft --data data.jsonl --name my-adapter"
PEFT = f"{ADAPTER} && clotho adapter export my-adapter --format peft --output"
THEIRS = f"{PEFT} peft && clotho adapter remove my-adapter && mv peft my-recipe/adapter"
# What has happened by the time that a command with these words is run, on this page.
BEFORE = {
    "README": {"clotho judge": RATINGS},
    "adapters": {"adapter list": f"mkdir outputs && {PEFT} outputs/checkpoint-500"},
    "agents": {
        "warmed-up": ADAPTER.replace("my-adapter", "warmed-up") + " && clotho config set no_eval true"
    },
    "batch": {"--merge": "for n in 1 2 3; do clotho batch --config job.yaml --name big --shard $n/4; done"},
    "comparing": {"clotho": ADAPTER},
    "compress": {
        "clotho": f"{RATINGS} && mkdir -p data/my-run && clotho export --format sharegpt --output rows.jsonl"
        " && cp rows.jsonl data/my-run"
    },
    "export": {"clotho": RATINGS, "adapter import": THEIRS},
    "gate": {"improve": RATINGS, "rollback": f"{ADAPTER} && clotho adapter promote my-adapter --force"},
    "import": {"clotho": f"{RATINGS} && clotho export --format dpo --output pairs.parquet"},
    "offline": {"clotho": RATINGS, "--model mine": ADAPTER.replace("my-adapter", "mine")},
    "rating": {"clotho": RATINGS},
    "store": {"clotho": RATINGS},
    "tinker": {"clotho": RATINGS, "--model live": "clotho config set model Qwen/Qwen3-8B"},
    "clotho-evaluation": {"clotho": f"{RATINGS} && {ADAPTER}"},
    "clotho-fine-tuning": {"clotho": RATINGS, "adapter import": THEIRS},
    "clotho-serving": {"clotho": ADAPTER},
    "clotho-environments": {"clotho": "clotho env new my-task"},
    "clotho-write-up": {"clotho": f"{ADAPTER} && {ADAPTER.replace('my-', 'baseline-')}"},
}
# These need more than one terminal or another party, and the tests named have that. Here they are parsed.
PARSED = {
    "atropos_tickets.py": "test_atropos_training.py",
    "--config recipe.yaml": "crates/cli/tests/cli/atropos/training.rs",
    "clotho run sync": "crates/cli/tests/cli/tracking.rs",
}


def name(page: Path) -> str:
    return page.parent.name if page.stem == "SKILL" else page.stem


def assert_parses(line: str) -> None:
    """The parser reads from the left, so it meets a wrong command or flag before `--help`."""
    done = subprocess.run(
        [BUILD / "clotho", *shlex.split(line)[1:], "--help"], capture_output=True, text=True
    )
    assert not re.search("unexpected argument|unrecognized subcommand|panicked", done.stderr), (
        f"{line}\n{done.stderr}"
    )


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=name)
def test_the_commands_work_in_order(page: Path, tmp_path: Path) -> None:
    before, clotho = dict(BEFORE.get(name(page), {})), Clotho(tmp_path / ".clotho")
    with seated(tmp_path) as reader, ExitStack() as stack:
        if name(page) == "tinker":
            command: list[str | Path] = [BUILD / "clotho", "serve", "--port", "0", "--model", "Qwen/Qwen3-8B"]
            environment = reader.environment | {"CLOTHO_HOME": str(tmp_path / "cluster")}
            url = stack.enter_context(listening(command, announcing("Listening on"), environment))
            reader.environment["TINKER_BASE_URL"] = url
        for line in steps(page):
            for words in [words for words in before if words in line]:
                reader.run(before.pop(words))
            if "RUN_ID" in line:
                line = line.replace("RUN_ID", clotho.run("run", "list")[0]["run_id"])
            if line.startswith("TINKER_BASE_URL="):
                line = line.split(" ", 1)[1]
            if any(words in line for words in PARSED):
                assert_parses(line)
            else:
                reader.run(f"HF_HUB_OFFLINE=0 {line}" if "--push" in line else line)
    assert not before


def test_commands_within_sentences_exist() -> None:
    lines = {line for page in PAGES for line in re.findall(r"`(clotho [a-z][^`|…\[]*)`", page.read_text())}
    assert len(lines) > 30
    for line in lines:
        assert_parses(line)


def test_links_and_paths_lead_somewhere() -> None:
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
    for path in re.findall(r"`(\w+/src/[\w/.]*)`", (ROOT / "ARCHITECTURE.md").read_text()):
        assert (ROOT / "crates" / path).exists(), path
