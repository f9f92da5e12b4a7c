"""Each command that writes, with a note of what it has acknowledged, and an audit of that."""

import json
import re
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from itertools import product
from pathlib import Path
from typing import Any

from binary import Clotho, Served, write_tiny_model
from common import BUILD, Json, read_jsonl, write_jsonl
from servers import post

STEPS, ROWS, PROMPTS = 30, 200, 40
TRAIN = ["train", "sft", "--data", "yes.jsonl", "--steps", str(STEPS), "--checkpoint-every", "2"]
NO_ROOM = re.compile("No space left|disk is full")


@dataclass(frozen=True)
class Fault:
    kill_at: float | None = None
    """As a share of the time that the work takes."""
    fills: bool = False


@dataclass(frozen=True)
class Shop:
    folder: Path
    clotho: Clotho
    upstream: str

    @classmethod
    def open(cls, folder: Path, upstream: str) -> "Shop":
        shop = cls(folder, Clotho(folder / "home"), upstream)
        prompts = [" ".join(it) for it in product(["red", "blue", "one", "two"], repeat=3)]
        data = write_jsonl(folder / "yes.jsonl", ({"prompt": it, "answer": "yes"} for it in prompts))
        for key, value in {"model": write_tiny_model(folder / "model"), "rank": "2", "threads": "1"}.items():
            shop.clotho.run("config", "set", key, value)
        for seed, name in enumerate(["even", "odd"]):
            shop.clotho.run(*TRAIN[:3], data, *TRAIN[4:], "--name", name, "--seed", str(seed))
        shop.clotho.run("import", data)
        return shop

    def stored(self) -> list[Json]:
        self.clotho.run("export", "--format", "openai", "--output", self.folder / "audit.jsonl")
        return list(read_jsonl(self.folder / "audit.jsonl"))


def openings(rows: list[Json]) -> Counter[str]:
    return Counter(row["messages"][0]["content"] for row in rows)


class Writer:
    """Does one job after another. A job that was not acknowledged is tried again."""

    def __init__(self, shop: Shop) -> None:
        self.shop, self.name = shop, type(self).__name__.lower()
        self.done, self.seconds = 0, 0.0
        self.words: list[str] = []
        self.check()

    def check(self) -> None:
        """Between rounds, when the disk has room: checks what is there, and sets `words` for the next."""

    def audit(self) -> int:
        """At the end. Returns how many acknowledged things it found."""
        raise NotImplementedError

    def start(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [BUILD / "clotho", *self.words],
            cwd=self.shop.folder,
            env=self.shop.clotho.environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def attempt(self, fault: Fault) -> str | None:
        """Says how the fault struck, if it did."""
        begun = time.monotonic()
        with self.start() as process:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=300 if fault.kill_at is None else fault.kill_at * self.seconds)
            process.kill()
            _, said = process.communicate()
        if process.returncode == 0:
            self.done += 1
            self.seconds = self.seconds or time.monotonic() - begun
        return self.ending(process.returncode, said, fault)

    def ending(self, status: int, said: str, fault: Fault) -> str | None:
        assert "panicked" not in said, said
        if status == -signal.SIGKILL and fault.kill_at is not None:
            return "killed"
        is_full = fault.fills and NO_ROOM.search(said)
        assert status == 0 or (status in (1, 2) and is_full), f"{self.words} ended with {status}: {said}"
        return "full" if is_full else None


class Import(Writer):
    def check(self) -> None:
        rows = ({"prompt": f"File {self.done}, row {nth}", "completion": "yes"} for nth in range(ROWS))
        self.words = ["import", str(write_jsonl(self.shop.folder / "import.jsonl", rows))]

    def audit(self) -> int:
        found = openings(self.shop.stored())
        assert all(
            found[f"File {file}, row {nth}"] == 1 for file, nth in product(range(self.done), range(ROWS))
        )
        return self.done * ROWS


class Batch(Writer):
    def check(self) -> None:
        write_jsonl(self.shop.folder / "prompts.jsonl", ({"prompt": f"Task {nth}"} for nth in range(PROMPTS)))
        self.words = ["batch", "--data", "prompts.jsonl", "--name", str(self.done), "--resume"]
        self.words += ["--distribution", "none", "--batch-size", "7"]
        self.words += ["--model", "scripted", "--base-url", self.shop.upstream]

    def audit(self) -> int:
        for run, pattern in product(range(self.done), ("batch_*.jsonl", "trajectories.jsonl")):
            rows = [
                row for file in self.shop.folder.glob(f"data/{run}/{pattern}") for row in read_jsonl(file)
            ]
            assert sorted(row["prompt_index"] for row in rows) == list(range(PROMPTS)), (run, pattern)
        return self.done * PROMPTS


class Train(Writer):
    def runs(self, nth: int) -> list[Json]:
        return [run for run in self.shop.clotho.run("run", "list") if run["adapter"] == f"t{nth}"]

    def check(self) -> None:
        begun = self.runs(self.done)
        self.words = ["run", "resume", begun[0]["run_id"]] if begun else [*TRAIN, "--name", f"t{self.done}"]

    def audit(self) -> int:
        for nth in range(self.done):
            (run,) = self.runs(nth)
            metrics = self.shop.clotho.run("run", "results", run["run_id"])["metrics"]
            assert [step["step"] for step in metrics] == list(range(1, STEPS + 1))
            ours, straight = (self.shop.clotho.home / "adapters" / it for it in (f"t{nth}", "even"))
            assert len({(it / "adapter_model.safetensors").read_bytes() for it in (ours, straight)}) == 1
        return self.done


class Promote(Writer):
    def check(self) -> None:
        history = [it["candidate"]["adapter"] for it in reversed(self.shop.clotho.run("adapter", "history"))]
        # One that was killed after its rename has happened, unacknowledged.
        assert len(history) in (self.done, self.done + 1)
        self.done = len(history)
        turns = [("even", "odd")[nth % 2] for nth in range(self.done + 1)]
        live = [it["name"] for it in self.shop.clotho.run("adapter", "list") if it["live"]]
        assert (history, live) == (turns[:-1], history[-1:])
        self.words = ["adapter", "promote", turns[-1], "--force"]

    def audit(self) -> int:
        return self.done


class Export(Writer):
    rows: Counter[str] = Counter()  # noqa: RUF012 - replaced, never changed

    def check(self) -> None:
        self.words = ["export", "--format", "openai", "--output", "export.jsonl"]
        if self.done:  # The store only grows, so a file with less in it was cut short.
            earlier, self.rows = self.rows, openings(list(read_jsonl(self.shop.folder / "export.jsonl")))
            assert self.rows >= earlier and max(self.rows.values()) == 1

    def audit(self) -> int:
        return self.done


class Server(Writer):
    """Is sent requests for a second, or until it is killed."""

    def exchange(self, url: str) -> None:
        raise NotImplementedError

    def attempt(self, fault: Fault) -> str | None:
        said = ""
        with self.start() as process:
            assert process.stderr
            while (line := process.stderr.readline()) and "Listening on" not in line:
                said += line
            if line:
                end = process.terminate if fault.kill_at is None else process.kill
                threading.Timer(1 if fault.kill_at is None else fault.kill_at, end).start()
                said += self.keep_busy(line.split()[-1].rstrip("/"), lambda: process.poll() is None, fault)
            said += process.stderr.read()
        return self.ending(process.returncode, said, fault)

    def keep_busy(self, url: str, is_up: Callable[[], bool], fault: Fault) -> str:
        refusals = ""
        while is_up():
            try:
                self.exchange(url)
            except urllib.error.HTTPError as error:
                with suppress(OSError, HTTPException):
                    refusals = error.read().decode()
                    assert error.code == 503 or (fault.fills and NO_ROOM.search(refusals)), refusals
                time.sleep(0.05)
            except (OSError, HTTPException):
                time.sleep(0.01)
        return refusals


class Serve(Server):
    def __init__(self, shop: Shop) -> None:
        super().__init__(shop)
        self.words = ["serve", "--port", "0", "--upstream", shop.upstream]
        self.asked, self.answered, self.rated = 0, list[str](), list[str]()

    def exchange(self, url: str) -> None:
        self.asked += 1
        text, served = f"Question {self.asked}", Served(self.shop.clotho, url)
        body = {"model": "scripted", "messages": [{"role": "user", "content": text}]}
        with served.send("/v1/chat/completions", body, {}) as reply:
            reply.read()
        if "x-clotho-error" not in reply.headers:
            self.answered.append(text)
            served.post("/v1/feedback", {"id": reply.headers["x-clotho-turn"], "rating": "good"})
            self.rated.append(text)

    def audit(self) -> int:
        rows = self.shop.stored()
        found, good = openings(rows), openings([row for row in rows if row["rated"] == "good"])
        assert max(found.values()) == 1
        assert all(found[text] for text in self.answered) and all(good[text] for text in self.rated)
        return len(self.answered) + len(self.rated)


class Api(Server):
    """Group N has the first token N, and a batch is one group. The trainer stays a little behind."""

    def __init__(self, shop: Shop) -> None:
        super().__init__(shop)
        self.words = ["api", "--port", "0"]
        self.url, self.sent, self.taken = "", 0, 0

    def take(self, url: str) -> list[int]:
        with urllib.request.urlopen(f"{url}/batch?run_id=run&step={self.taken + 1}") as reply:
            batch: Any = json.load(reply)["batch"]
        return [group["tokens"][0][0] for group in batch or []]

    def exchange(self, url: str) -> None:
        if url != self.url:
            names = dict.fromkeys(["wandb_group", "wandb_project", "checkpoint_dir", "run_id"], "run")
            sizes = {"batch_size": 2, "max_token_len": 8, "save_checkpoint_interval": 0, "num_steps": 10**6}
            post(f"{url}/register", names | sizes | {"starting_step": self.taken})
            self.url = url
        group = {"tokens": [[self.sent, 1]] * 2, "masks": [[-100, 1]] * 2, "scores": [0, 1]}
        post(f"{url}/scored_data", group | {"group_id": str(self.sent)})
        self.sent += 1
        if self.sent > self.taken + 5:
            assert self.take(url) == [self.taken]
            self.taken += 1
            post(f"{url}/ack", {"run_id": "run", "step": self.taken})

    def audit(self) -> int:
        with self.start() as process:
            assert process.stderr
            url = next(line for line in process.stderr if "Listening on" in line).split()[-1].rstrip("/")
            try:
                self.exchange(url)
                while marks := self.take(url):
                    assert marks == [self.taken]
                    self.taken += 1
            finally:
                process.kill()
        assert self.taken == self.sent
        return self.sent


WRITERS: list[type[Writer]] = [Serve, Import, Batch, Train, Api, Promote, Export]
