"""The page, used in Chromium as a person would use it. What it did is read back through the CLI."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect

from binary import Clotho, Served
from browser import DESKTOP, PHONE, chromium, settle
from common import Json
from sample_work import ANSWERS, BACKUP, MODEL, OTHERS, QUESTION, record, record_all, record_pair
from scripted import Call, Reply, Scripted, running

VIEWS = ("inbox", "trajectories", "compare", "judges", "runs", "evals", "chat")


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def errors() -> list[str]:
    """What the console complained of. A test that provokes a complaint clears it."""
    return []


@pytest.fixture
def page(browser: Browser, served: Served, errors: list[str]) -> Iterator[Page]:
    """Fails its test if the console has an error, or if the page asks any other origin for anything."""
    asked: list[tuple[str, str]] = []
    with browser.new_context(viewport=DESKTOP, base_url=served.url) as context:
        page = context.new_page()
        page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: asked.append((page.url, request.url)))
        yield page
    origins = [(at.split("/")[2], url.split("/")[2]) for at, url in asked if at != "about:blank"]
    assert origins and all(at == to for at, to in origins)
    assert not errors


def title(page: Page) -> Locator:
    return page.locator("main h1").first


def press(page: Page, key: str, notice: str) -> None:
    """Presses a key once the page is ready for it, and waits for what it did to be acknowledged."""
    settle(page)
    page.keyboard.press(key)
    expect(page.locator("#success")).to_have_text(notice)
    settle(page)


def ratings(clotho: Clotho, turn: str, *fields: str) -> list[tuple[object, ...]]:
    return [tuple(rating[field] for field in fields) for rating in clotho.run("show", turn)["ratings"]]


def ask(served: Served, upstream: Scripted, *questions: str) -> list[str]:
    return [record(served, upstream, [question, Reply(f"About {question}")]) for question in questions]


def import_rows(clotho: Clotho, folder: Path, rows: list[Json]) -> None:
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    clotho.run("import", folder / "rows.jsonl")


def test_the_inbox_rates_skips_and_undoes_by_key(page: Page, served: Served, upstream: Scripted) -> None:
    first, second, third = ask(served, upstream, "first", "second", "third")
    page.goto("/")
    expect(title(page)).to_have_text("third")
    press(page, "g", "Rated good")
    expect(title(page)).to_have_text("second")
    page.keyboard.press("s")
    expect(title(page)).to_have_text("first")

    page.keyboard.press("n")
    page.keyboard.type("bugs, guesses")  # Each of b, u, g, s and e is also a key.
    page.keyboard.press("Enter")
    press(page, "b", "Rated bad")
    expect(title(page)).to_have_text("Only what you skipped is left")
    expect(page.locator("#inbox-count")).to_have_text("1")
    assert ratings(served.clotho, third, "rating", "scope") == [("good", "trajectory")]
    assert ratings(served.clotho, first, "rating", "note") == [("bad", "bugs, guesses")]
    assert ratings(served.clotho, second) == []

    press(page, "u", "Undone")
    expect(title(page)).to_have_text("first")
    expect(page.get_by_label("Note")).to_have_value("bugs, guesses")
    assert ratings(served.clotho, first) == []
    page.keyboard.press("u")
    expect(title(page)).to_have_text("second")


def test_a_held_or_doubled_key_rates_only_what_was_seen(
    page: Page, served: Served, upstream: Scripted
) -> None:
    ask(served, upstream, "first", "second", "third")
    page.clock.install()
    page.goto("/")
    settle(page)
    # With the page's clock stopped, the second press is a quick one however slow the machine is.
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 10)
    page.keyboard.press("g")
    expect(title(page)).to_have_text("second")
    page.keyboard.down("g")
    page.clock.resume()
    settle(page)
    page.keyboard.down("g")  # A key that is already down repeats.
    page.keyboard.up("g")
    page.get_by_role("button", name="Bad").focus()
    page.keyboard.down("Enter")
    expect(title(page)).to_have_text("first")
    settle(page)
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    page.keyboard.press("s")  # It waits its turn behind any rating.
    expect(title(page)).to_have_text("Only what you skipped is left")
    assert [it["rating"] for it in served.clotho.run("list")] == ["good", "bad", None]


def test_one_reply_is_rated_and_another_corrected(page: Page, served: Served, upstream: Scripted) -> None:
    last = record(served, upstream, ["2 + 2?", Reply("4"), "3 + 3?", Reply("**7**")])
    first = served.clotho.run("show", last)["turns"][0]["id"]
    page.goto("/")
    settle(page)
    page.keyboard.press("j")
    press(page, "g", "Rated good")
    page.keyboard.press("j")
    page.keyboard.press("e")
    expect(page.get_by_label("Correction")).to_have_value("**7**")
    page.get_by_label("Correction").fill("It is\n**6**")
    press(page, "Control+Enter", "Correction saved")
    expect(title(page)).to_have_text("Everything is rated")
    assert ratings(served.clotho, last, "turn", "scope", "rating", "correction") == [
        (first, "turn", "good", None),
        (last, "turn", "bad", "It is\n**6**"),
    ]


def test_what_came_after_reading_stays_unrated(page: Page, served: Served, upstream: Scripted) -> None:
    seen = record(served, upstream, ["hello", Reply("Hello.")])
    page.goto("/")
    settle(page)
    upstream.say("Unseen.")
    said = served.clotho.run("show", seen)
    history = [{"role": "system", "content": said["system"]}, *said["turns"][0]["input"]]
    served.chat([*history, Reply("Hello.").message(), {"role": "user", "content": "more"}], MODEL)
    press(page, "g", "Rated good")
    assert ratings(served.clotho, seen, "turn") == [(seen,)]
    expect(page.locator(".sheet")).to_contain_text("Unseen.")
    expect(page.locator(".mark")).to_contain_text("up to reply 1")


def test_a_failed_save_is_shown_and_loses_nothing(
    page: Page, served: Served, upstream: Scripted, errors: list[str]
) -> None:
    (turn,) = ask(served, upstream, "only")
    page.goto("/")
    page.get_by_label("Note").fill("a note")
    page.get_by_role("button", name="Correct").click()
    page.get_by_label("Correction").fill("Better.")
    page.context.set_offline(True)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#failure")).to_contain_text("Not saved. Clotho does not answer")
    page.context.set_offline(False)
    press(page, "Control+Enter", "Correction saved")
    assert ratings(served.clotho, turn, "note", "correction") == [("a note", "Better.")]
    assert all("ERR_INTERNET_DISCONNECTED" in error for error in errors)
    errors.clear()


def test_a_comparison_is_blind_and_can_be_undone(page: Page, served: Served, upstream: Scripted) -> None:
    soft, hard = record_pair(served, upstream)
    page.goto("/#/compare")
    expect(page.locator(".sheet")).to_contain_text(QUESTION)
    assert not re.search("qwen|llama|turn_", page.content())
    press(page, "t", "Called a tie")
    expect(title(page)).to_have_text("No pairs to compare")
    press(page, "u", "Undone")
    page.keyboard.press("s")
    expect(title(page)).to_have_text("Only what you skipped is left")
    press(page, "u", "Undone")

    side = 1 if "--soft" in page.locator(".side").first.inner_text() else 2
    press(page, str(side), f"Chose reply {side}")
    (preference,) = served.clotho.run("show", soft)["preferences"]
    assert (preference["chosen"], preference["rejected"]) == (soft, hard)
    page.goto(f"/#/trajectories/{soft}")
    page.get_by_text("1 other attempt").click()
    expect(page.locator(".branch")).to_contain_text(re.compile("--soft.*preferred in a comparison", re.S))


def test_search_and_filters_live_in_the_address(page: Page, served: Served, upstream: Scripted) -> None:
    record_all(served, upstream)
    rows = page.locator(".rows .title")
    page.goto("/#/trajectories")
    expect(rows).to_have_count(len(OTHERS) + 2)
    page.keyboard.press("/")
    page.keyboard.type("pruned")
    expect(rows).to_have_text([str(BACKUP[0])])
    page.get_by_label("Tag").select_option("ops")
    page.get_by_label("Since").fill(str(date.today() - timedelta(1)))
    page.get_by_label("Until").fill(str(date.today()))
    page.reload()
    expect(rows).to_have_text([str(BACKUP[0])])
    expect(page.get_by_label("Tag")).to_have_value("ops")
    page.get_by_label("Rating").select_option("good")
    page.get_by_role("link", name="show everything").click()
    page.get_by_label("Model").select_option("llama-3.3-70b")
    expect(rows).to_have_text([QUESTION])
    page.get_by_label("Until").fill("2020-01-01")
    expect(rows).to_have_count(0)
    page.goto("/#/trajectories?search=%22a+AND+(%26*")
    expect(page.locator(".results")).to_contain_text("Nothing matches")


def test_a_long_list_is_paged(page: Page, clotho: Clotho, tmp_path: Path) -> None:
    import_rows(clotho, tmp_path, [{"prompt": f"row {n}", "completion": "ok"} for n in range(60)])
    page.goto("/#/trajectories")
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".pager")).to_contain_text("51\N{EN DASH}60 of 60")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(title(page)).to_have_text("row 9")


def test_a_trajectory_unfolds_and_can_be_forgotten(page: Page, served: Served, upstream: Scripted) -> None:
    turn = record(served, upstream, BACKUP)
    page.goto(f"/#/trajectories/{turn}")
    expect(page.locator(".prose strong")).to_have_text("The backup disk is full")
    for fold, inside in [
        ("System prompt", "careful engineering"),
        ("Reasoning", "usual cause"),
        ("df -h", "/dev/sdb1"),
    ]:
        expect(page.get_by_text(inside)).to_have_count(0)
        page.locator("summary", has_text=fold).press("Enter")
        expect(page.get_by_text(inside)).to_be_visible()

    page.get_by_role("button", name="Forget").click()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert len(served.clotho.run("list")) == 1
    page.get_by_role("button", name="Forget").click()
    page.get_by_role("button", name="Forget it").click()
    expect(title(page)).to_have_text("Nothing is recorded yet")
    assert served.clotho.run("list") == []


def test_a_long_trajectory_lays_out_only_what_is_open(page: Page, clotho: Clotho, tmp_path: Path) -> None:
    messages: list[Json] = [{"role": "user", "content": "Read them all"}]
    for n in range(200):
        call = Call("read_file", {"path": f"file{n}"})
        result = f"a line of file {n}\n" * (300_000 if n == 0 else 100)
        messages += [
            Reply(calls=(call,)).message(),
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
    import_rows(clotho, tmp_path, [{"messages": messages}])
    page.goto("/")
    expect(page.locator(".call")).to_have_count(200)
    page.locator(".call summary").first.click()
    page.get_by_role("button", name="Show more").click()
    assert 32_000 < len(page.locator(".sheet").text_content() or "") < 50_000


def test_a_chat_is_recorded_and_rated_and_makes_a_pair(
    page: Page, served: Served, upstream: Scripted
) -> None:
    upstream.say(*ANSWERS, "Über 🧵")
    page.goto("/#/chat")
    page.get_by_label("Message").fill(QUESTION)
    page.keyboard.press("Enter")
    expect(page.locator(".prose pre")).to_have_text("git reset --soft HEAD~1")
    page.get_by_role("button", name="Ask again").click()
    expect(page.locator(".prose")).to_contain_text("--hard")
    page.get_by_role("button", name="Bad").click()
    expect(page.get_by_role("button", name="Bad")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#pair-count")).to_have_text("1")
    page.get_by_label("Message").fill("Thanks")
    page.keyboard.press("Enter")
    expect(page.locator(".prose").last).to_have_text("Über 🧵")
    assert [it["content"] for it in upstream.requests[-1]["messages"]] == [QUESTION, ANSWERS[1], "Thanks"]
    (summary,) = served.clotho.run("list", "--source", "page")
    assert (summary["message_count"], summary["rating"]) == (4, "bad")


def test_a_chat_shows_a_failure_and_asks_again(page: Page, upstream: Scripted, errors: list[str]) -> None:
    upstream.say("Back.")
    page.goto("/#/chat")
    page.get_by_label("Message").fill("Anyone?")
    page.context.set_offline(True)
    page.keyboard.press("Enter")
    expect(page.locator(".ending")).to_contain_text("The request failed.")
    expect(page.get_by_role("button", name="Good")).to_have_count(0)
    page.context.set_offline(False)
    page.keyboard.press("Escape")
    page.keyboard.press("a")
    expect(page.locator(".prose")).to_have_text("Back.")
    assert upstream.requests[0]["messages"] == [{"role": "user", "content": "Anyone?"}]
    assert all("ERR_INTERNET_DISCONNECTED" in error for error in errors)
    errors.clear()


def test_a_run_is_charted_as_it_goes_and_its_adapter_chats(
    page: Page, clotho: Clotho, model_dir: Path
) -> None:
    page.goto("/#/runs")
    expect(title(page)).to_have_text("No runs yet")
    flags = ("--name=brief", "--steps=3", "--batch-size=4", "--group-size=4", "--max-tokens=16", "--no-eval")
    with clotho.start("train", "grpo", "tickets", "--model", model_dir, *flags) as training:
        page.locator(".rows a").click(timeout=300_000)
        training.communicate()
    assert training.returncode == 0
    reward = page.get_by_role("img", name="Reward by step").locator("polyline")
    expect(reward).to_have_attribute("points", re.compile(r"^(\d+,\d+ ){3}$"))
    page.get_by_role("link", name="Chat with brief").click()
    page.get_by_label("Message").fill("Say hello.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Good")).to_be_visible(timeout=300_000)
    assert [it["model"] for it in clotho.run("list")] == ["clotho/brief"]


def test_a_comparison_shows_where_two_models_part_ways(
    page: Page, clotho: Clotho, upstream: Scripted, tmp_path: Path
) -> None:
    def agent(request: Json) -> Reply:
        command = "echo ab" if request["model"] == "able" else "echo '<b>no</b>'"
        turns = [Reply(calls=(Call("terminal", {"command": it}),)) for it in ("ls", f"{command} > out.txt")]
        return [*turns, Reply("Done.")][sum(it["role"] == "assistant" for it in request["messages"])]

    upstream.otherwise = agent
    task = tmp_path / "task.yaml"
    task.write_text(
        "eval_items: [Write ab]\nenabled_toolsets: [terminal]\nrewards: [{file: out.txt, exact: ab}]"
    )
    clotho.run("eval", task, "--model", "able", "--model", "unable", "--base-url", upstream.url)
    page.goto("/#/evals")
    page.locator(".rows a").click()
    expect(page.locator(".standings td:nth-child(2)")).to_contain_text(["100%", "0%"])
    page.get_by_text("Write ab").click()
    expect(page.locator(".inside > .step").first).to_contain_text('terminal({"command":"ls"})')
    expect(page.locator(".side .parts")).to_contain_text(["echo ab", "echo '<b>no</b>'"])


def test_a_judge_is_hidden_in_the_inbox_and_measured_after(
    page: Page, served: Served, upstream: Scripted
) -> None:
    for question in ("first", "second"):
        record(served, upstream, [question, Reply("It was cut", finish="length")])
    served.clotho.run("judge")
    page.goto("/")
    expect(page.locator(".ending")).to_have_text("Cut off at the token limit.")
    expect(page.locator(".mark")).to_have_count(0)
    press(page, "b", "Rated bad")
    press(page, "g", "Rated good")
    page.get_by_role("link", name="Judges").click()
    expect(page.locator(".figure")).to_have_text("50% agrees on 1 of 2")
    page.get_by_role("link", name="marked down").click()
    page.get_by_role("link", name="first").click()
    expect(page.locator(".mark.bad")).to_contain_text("judge")


def test_markup_stays_text_everywhere(page: Page, served: Served, upstream: Scripted) -> None:
    markup = '"><img src=x onerror=alert(1)><u>mark</u>'
    prose = f"{markup} ![p]({upstream.url}/p.png) [j](javascript:alert(1))\n\n<script>alert(1)</script>"
    call = Reply(reasoning=markup, calls=(Call(markup, {markup: markup}),))
    turn = record(served, upstream, [markup, call, markup, Reply(prose)], model=markup, tags=markup)
    for answer in ("one", "two"):
        record(served, upstream, [f"{markup}?", Reply(f"{markup} {answer}")])
    served.clotho.run("rate", turn, "bad", "--note", markup, "--correction", markup)
    upstream.say(prose)

    for view, least in {
        "inbox": 4,
        "trajectories": 6,
        "compare": 3,
        f"trajectories/{turn}": 13,
        "chat": 2,
    }.items():
        page.goto(f"/#/{view}")
        if view == "chat":
            page.get_by_label("Message").fill(markup)
            page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(markup)
        for summary in page.locator("summary").all():
            summary.click()
        expect(page.locator("main")).to_contain_text(re.compile(f"({re.escape(markup)}.*?){{{least}}}", re.S))
        expect(page.locator("main :is(img, u, script, [onerror], [href^=javascript])")).to_have_count(0)


def test_nothing_overflows_a_phone(page: Page, served: Served, upstream: Scripted) -> None:
    word = "w" * 300
    wide = f"{word}\n\n```\n{word}\n```\n\n|{word}|b|\n|-|-|\n|1|2|"
    record(served, upstream, [f"{word}?", Reply(wide)])
    record(served, upstream, [f"{word}?", Reply(word)])
    turn = record(
        served, upstream, [word, Reply(calls=(Call(word, {word: word}),)), word, Reply(wide)], word, word
    )
    served.clotho.run("judge")
    served.clotho.run("rate", turn, "bad", "--note", word, "--correction", wide)
    page.set_viewport_size(PHONE)
    for view in (*VIEWS, f"trajectories/{turn}"):
        page.goto(f"/#/{view}")
        expect(page.locator(f"main > .{view.split('/')[0]} h1").first).to_be_visible()
        for summary in page.locator("summary").all():
            summary.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], view


def test_empty_views_say_what_to_do_behind_a_token(page: Page, clotho: Clotho, upstream: Scripted) -> None:
    with clotho.serve("--upstream", upstream.url, "--token", "a-long-token") as guarded:
        base = guarded.url.removesuffix("/a-long-token") + "/a-long-token"
        advice = [f"{base}/v1", "clotho import", "Ask again", "clotho judge", "clotho train"]
        advice += ["clotho eval", "makes a pair"]
        for view, words in zip(VIEWS, advice, strict=True):
            page.goto(f"{base}/#/{view}")
            expect(page.locator(".vacancy")).to_contain_text(words)
        page.goto(f"{base}/#/inbox")
        page.keyboard.press("?")
        expect(page.get_by_role("dialog")).to_contain_text("Rate good")
        page.keyboard.press("Escape")
        (turn,) = ask(Served(clotho, base), upstream, "arrives unasked")
        expect(title(page)).to_have_text("arrives unasked")
        press(page, "g", "Rated good")
        page.goto("about:blank")
    assert ratings(clotho, turn, "rating") == [("good",)]


def test_what_was_not_recorded_is_announced(page: Page, served: Served, upstream: Scripted) -> None:
    ask(served, upstream, "recorded")
    page.request.delete("/v1/files/a")
    page.goto("/")
    expect(page.locator("#unrecorded")).to_contain_text("DELETE /v1/files/a (1)")
    expect(page.locator("#alarm")).to_be_hidden()
    with closing(sqlite3.connect(served.clotho.home / "clotho.db")) as store:
        store.execute("CREATE TRIGGER full BEFORE INSERT ON turns BEGIN SELECT RAISE(FAIL, 'no room'); END")
    ask(served, upstream, "lost")
    expect(page.locator("#alarm")).to_contain_text(re.compile("1 reply could not be recorded.*no room"))


def test_a_page_from_elsewhere_can_neither_read_nor_rate(
    browser: Browser, served: Served, upstream: Scripted, tmp_path: Path
) -> None:
    (turn,) = ask(served, upstream, "private")
    attempts = """async ([url, turn]) => {
        const body = JSON.stringify({ id: turn, turn, scope: "turn", rating: "bad" });
        const headers = { "content-type": "application/json" };
        const tries = ["GET", "DELETE"].map((method) => fetch(`${url}/ui/api/trajectories/1`, { method }));
        for (const path of ["/ui/api/ratings", "/v1/feedback"]) {
            const post = (mode) => fetch(url + path, { method: "POST", mode, headers, body });
            tries.push(post("cors"), post("no-cors"));
        }
        const frame = Object.assign(document.createElement("iframe"), { src: url });
        await new Promise((loaded) => document.body.appendChild(frame).addEventListener("load", loaded));
        return (await Promise.allSettled(tries)).filter(({ value }) => value?.ok).length;
    }"""
    (site := tmp_path / "site").mkdir()
    files = partial(SimpleHTTPRequestHandler, directory=site)
    with running(ThreadingHTTPServer(("127.0.0.1", 0), files)) as elsewhere, browser.new_page() as page:
        for host in ("127.0.0.1", "localhost"):
            page.goto(f"http://{host}:{elsewhere.server_port}/")
            assert page.evaluate(attempts, [served.url, turn]) == 0
            expect(page.frame_locator("iframe").locator("#view")).to_have_count(0)
        assert ratings(served.clotho, turn) == []
        # The same requests do work from the page's own origin.
        page.goto(f"{served.url}/health")
        assert page.evaluate(attempts, [served.url, turn]) > 0
