"""What a refusal costs, and how the time grows below the limits. Exits 1 if a target is missed."""

import argparse
import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from pathlib import Path

from binary import Clotho, write_tiny_model
from common import BUILD
from measuring import Verdict, print_table, print_verdicts
from scripted import Scripted, running

MIB = 1 << 20
CAP_MIB, QUICK_S, MOST_GROWTH = 1024, 5, 15

Bytes = Iterable[bytes]


def row(**fields: object) -> bytes:
    return json.dumps({"prompt": "say one", "completion": "yes"} | fields).encode() + b"\n"


def chat(turns: int) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[nth % 2], "content": f"turn {nth}"} for nth in range(turns)]


def sharegpt(reply: str) -> bytes:
    turns = [{"from": "human", "value": "go"}, {"from": "gpt", "value": reply}]
    return json.dumps({"conversations": turns}).encode()


# Each has the file, and words of the refusal.
TOO_MUCH: dict[str, tuple[Callable[[], Bytes], str]] = {
    "A line of 500 MiB": (lambda: [b'{"prompt": "', *[b"a" * MIB] * 500], "over 64 MiB"),
    "A quote that stays open for 500 MiB": (
        lambda: [b'prompt,answer\n"', *[b"a\n" * MIB] * 250],
        "over 64 MiB",
    ),
    "A million brackets deep": (lambda: [b'{"prompt": ', b"[" * MIB, b"]" * MIB, b"}"], "nest"),
    "20 million values in a row": (lambda: [b'{"prompt": [', b"0," * 20_000_000, b"0]}"], "commas"),
    "Gzip that unpacks to 10 GiB": (lambda: [gzip.compress(b"\n" * MIB)] * 10_240, "unpacks"),
}
# Each is given the size, 1 or 10.
GROWING: dict[str, Callable[[int], Bytes]] = {
    "3,000 rows of JSONL": lambda n: (row(prompt=f"say {nth}") for nth in range(3000 * n)),
    "3,000 rows of CSV": lambda n: [b"prompt,answer\n", *(b"say %d,yes\n" % nth for nth in range(3000 * n))],
    "A line of 3 MB": lambda n: [row(prompt="say one two " * 250_000 * n)],
    "2,000 turns": lambda n: [json.dumps({"messages": chat(2000 * n)}).encode()],
    "20,000 secrets": lambda n: [row(prompt="API_KEY=q7Zr2LmX9vKp4TnB " * 20_000 * n)],
    "50,000 tags that never close": lambda n: [sharegpt("<tool_call><think>" * 25_000 * n)],
}


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_MIB * MIB, CAP_MIB * MIB))


def run(folder: Path, *words: str | Path, status: int) -> tuple[float, str]:
    """In a new home, under the cap."""
    home, begun = Clotho(Path(tempfile.mkdtemp(dir=folder))), time.perf_counter()
    command = [BUILD / "clotho", *words]
    done = subprocess.run(command, env=home.environment, preexec_fn=cap, capture_output=True, check=False)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - begun, done.stderr.decode()


def write(file: Path, parts: Bytes) -> Path:
    with file.open("wb") as out:
        out.writelines(parts)
    return file


def refuse_a_body(folder: Path) -> tuple[float, str]:
    with running(Scripted()) as upstream, Clotho(folder / "home").serve("--upstream", upstream.url) as served:
        resource.prlimit(served.pid or 0, resource.RLIMIT_DATA, (CAP_MIB * MIB, CAP_MIB * MIB))
        begun, body = time.perf_counter(), [b" " * MIB] * 1000
        try:
            urllib.request.urlopen(f"{served.url}/v1/chat/completions", body)
        except urllib.error.HTTPError as error:
            return time.perf_counter() - begun, error.read().decode()
    return 0, "It was accepted."


def refusals(folder: Path) -> list[Verdict]:
    found = {
        name: (*run(folder, "import", write(folder / "file", parts()), status=2), words)
        for name, (parts, words) in TOO_MUCH.items()
    }
    found["A request of 1,000 MiB"] = (*refuse_a_body(folder), "over 64 MiB")
    model, evaluate = write_tiny_model(folder / "model"), ["eval", "tickets", "--model"]
    for name, template in {
        "A template that loops 10¹² times": "{% for a in range(9999) %}" * 3 + "{% endfor %}" * 3,
        "A template that doubles a text 60 times": "{% set s = 'ab' %}" + "{% set s = s ~ s %}" * 60,
    }.items():
        (model / "chat_template.jinja").write_text(template)
        found[name] = (*run(folder, *evaluate, model, status=2), "template")
    print_table(["Refused", "Seconds"], ([name, f"{seconds:.2f}"] for name, (seconds, *_) in found.items()))
    slowest = max(seconds for seconds, *_ in found.values())
    vague = [name for name, (_, said, words) in found.items() if words not in said]
    return [
        Verdict(
            f"the slowest takes {slowest:.1f} s within {CAP_MIB} MiB (target {QUICK_S} s)", slowest < QUICK_S
        ),
        Verdict(f"each names its cause{''.join(f', but not: {it}' for it in vague)}", not vague),
    ]


def growth(folder: Path) -> list[Verdict]:
    def seconds(parts: Bytes) -> float:
        file = write(folder / "file", parts)
        return min(run(folder, "import", file, status=0)[0] for _ in range(2))

    start = seconds([row()])
    times = {name: [seconds(parts(n)) - start for n in (1, 10)] for name, parts in GROWING.items()}
    print_table(
        ["Imported", "Seconds", "Ten times as much", "Ratio"],
        ([name, f"{one:.2f}", f"{ten:.2f}", f"{ten / one:.1f}"] for name, (one, ten) in times.items()),
    )
    worst = max(ten / one for one, ten in times.values())
    return [
        Verdict(
            f"ten times the input takes {worst:.1f}x at worst (target {MOST_GROWTH}x)", worst <= MOST_GROWTH
        )
    ]


def main() -> int:
    argparse.ArgumentParser(prog="bench/run limits", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return int(not all([print_verdicts(part(Path(scratch))) for part in (refusals, growth)]))


if __name__ == "__main__":
    sys.exit(main())
