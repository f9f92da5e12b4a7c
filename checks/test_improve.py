"""The whole loop on the real model: record, rate, `improve`, and ask the same endpoint again."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from binary import Clotho, Served
from browser import DESKTOP, PHONE, chromium
from common import BUILD, ROOT, TICKETS, Json

pytestmark = pytest.mark.long


def test_the_readme_example_reaches_80_percent_and_rolls_back() -> None:
    path = f"{BUILD}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, ROOT / "examples/tickets.py"]
    printed = subprocess.check_output(command, env=os.environ | {"PATH": path}, text=True)
    print(printed)
    found = re.findall(
        r"^(base|improved|rolled back): (\d+) of 200 exactly right, such as (.*)$", printed, re.M
    )
    scores = {when: (int(right), reply) for when, right, reply in found}
    assert scores["base"][0] < 20 and scores["improved"][0] >= 160
    assert scores["rolled back"] == scores["base"]


def tickets(file: str, count: int) -> list[Json]:
    return [json.loads(line) for line in (TICKETS / file).read_text().splitlines()[:count]]


def is_good(reply: str, ticket: Json) -> bool:
    return ticket["answer"] in reply and len(reply.split()) <= 8


def ask(served: Served, asked: list[Json], temperature: float) -> list[tuple[str, bool]]:
    """Each reply's id, and whether it is good."""

    def one(seed: int, ticket: Json) -> tuple[str, bool]:
        messages = [{"role": "user", "content": ticket["prompt"]}]
        sampling = {"temperature": temperature, "seed": seed, "max_tokens": 24}
        reply = served.post("/v1/chat/completions", {"model": "live", "messages": messages, **sampling})
        return reply["id"], is_good(reply["choices"][0]["message"]["content"], ticket)

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(one, range(len(asked)), asked))


def share_good(served: Served) -> float:
    return sum(good for _, good in ask(served, tickets("test.jsonl", 200), 0)) / 200


def test_thumbs_alone_raise_the_share_of_good_replies_from_the_page(clotho: Clotho) -> None:
    clotho.home.mkdir(exist_ok=True)
    (clotho.home / "config.yaml").write_text("max_tokens: 24\n")
    known = {
        ticket["prompt"]: ticket for file in ("train", "test") for ticket in tickets(f"{file}.jsonl", 400)
    }
    with clotho.serve("--model", "live") as served, chromium() as browser:
        for turn, good in ask(served, tickets("train.jsonl", 384), 0.7):
            served.post("/v1/feedback", {"id": turn, "rating": "good" if good else "bad"})
        before = share_good(served)

        page = browser.new_page(viewport=DESKTOP, base_url=served.url)
        page.goto("/#/improve")
        page.get_by_role("button", name="Improve").click()
        page.get_by_role("link", name="Make the blind choices").click(timeout=600_000)
        expect(page.locator(".side")).to_have_count(2)
        while pair := served.get("/ui/api/pair"):
            ticket = known[pair["context"][-1]["text"]]
            left, right = (is_good(side["reply"]["text"], ticket) for side in pair["sides"])
            chosen = None if left == right else pair["sides"][right]["turn"]
            served.post(f"/ui/api/pairs/{pair['id']}/choice", {"chosen": chosen})
        page.goto("/#/improve")
        page.get_by_role("button", name="Improve").click()
        latest = page.locator(".decision").first
        expect(latest).to_contain_text("promoted", timeout=120_000)
        latest.get_by_text("Replies, before and after").click()
        expect(latest.locator(".side")).to_have_count(12)
        page.set_viewport_size(PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

        after = share_good(served)
        print(
            f"\nGood replies: {before:.1%} before, {after:.1%} after.", latest.locator("p").first.inner_text()
        )
        assert after - before >= 0.25

        page.get_by_role("button", name="Roll back").click()
        page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
        expect(latest).to_contain_text("rolled back")
    assert [(it["method"], it["live"]) for it in clotho.run("adapter", "list")] == [("kto", False)]
