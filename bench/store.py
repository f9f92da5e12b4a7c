"""The store: how it grows with one long conversation, and how it answers when it holds a great many."""

import json
import sqlite3
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from binary import Clotho, Served
from common import BUILD, Json
from measuring import Run, Verdict, measure, print_table
from proxy import upstream
from traffic import MODELS, Traffic

TURNS = [50, 100, 200]
# The last hundred turns against the fifty before them, in bytes a turn. Storing each history would give 2.
MOST_ACCELERATION = 1.25
MOST_MEMORY_MB = 200
MOST_PAGE_MS = 100
REPEATS = 9
RATED = 200


def grow(scratch: Path, traffic: Traffic) -> Iterator[list[Verdict]]:
    clotho = Clotho(scratch / "growth")
    request = traffic.agent_request(traffic.text(2_000))
    sent, stored, total = {}, {}, 0
    with upstream() as url, clotho.serve("--upstream", f"{url}/v1") as served:
        for turn in range(1, TURNS[-1] + 1):
            total += len(json.dumps(request))
            reply = served.post("/v1/chat/completions", request)["choices"][0]["message"]
            request["messages"] += [reply, {"role": "user", "content": traffic.text(2_000)}]
            if turn in TURNS:
                # A search first, so that the index is counted.
                clotho.run("list", "--search", traffic.words[0])
                sent[turn], stored[turn] = total, database_bytes(clotho)
    print_table(
        ["Turns", "Bytes sent", "Bytes stored"], ([t, f"{sent[t]:,}", f"{stored[t]:,}"] for t in TURNS)
    )
    first, second, third = TURNS
    early = (stored[second] - stored[first]) / (second - first)
    late = (stored[third] - stored[second]) / (third - second)
    shape = [len(trajectory["turns"]) for trajectory in clotho.trajectories()]
    yield [
        Verdict(f"one trajectory of {third} turns", shape == [third]),
        Verdict(
            f"{early:,.0f} bytes a turn, and then {late:,.0f} (target: within {MOST_ACCELERATION}x)",
            late <= MOST_ACCELERATION * early,
        ),
    ]


def database_bytes(clotho: Clotho) -> int:
    """Of the pages in use, whether they are in the file yet or still in its log."""
    with closing(sqlite3.connect(f"{(clotho.home / 'clotho.db').as_uri()}?mode=ro", uri=True)) as database:
        query = "SELECT (page_count - freelist_count) * page_size"
        query += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        return int(database.execute(query).fetchone()[0])


def scale(scratch: Path, traffic: Traffic, count: int) -> Iterator[list[Verdict]]:
    print(f"Writing {count:,} trajectories", file=sys.stderr)
    source, jsonl, parquet = (scratch / name for name in ("in.jsonl", "out.jsonl", "out.parquet"))
    with source.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in traffic.trajectories(count))
    clotho, copy = Clotho(scratch / "scale"), Clotho(scratch / "copy")

    def run(clotho: Clotho, *arguments: object) -> Run:
        return measure([BUILD / "clotho", *arguments, "--json"], **clotho.environment)

    runs = [
        ("Import JSONL", source, run(clotho, "import", source)),
        ("Export JSONL", jsonl, run(clotho, "export", "--format", "openai", "--output", jsonl)),
        ("Export Parquet", parquet, run(clotho, "export", "--format", "openai", "--output", parquet)),
        ("Import Parquet", parquet, run(copy, "import", parquet)),
    ]
    print_table(
        [f"{count:,} trajectories", "File (MB)", "Time (s)", "Peak memory (MB)"],
        (
            [job, f"{file.stat().st_size / 1e6:.0f}", f"{r.wall_s:.1f}", round(r.peak_mb)]
            for job, file, r in runs
        ),
    )
    with jsonl.open("rb") as lines:
        counts = {clotho.count(), sum(1 for _ in lines), copy.count()}
    peak = max(run.peak_mb for _, _, run in runs)
    yield [
        Verdict(
            f"all {count:,} arrive at each step, in a store of {database_bytes(clotho) / 1e6:.0f} MB",
            counts == {count},
        ),
        Verdict(f"at most {peak:.0f} MB of memory (target under {MOST_MEMORY_MB})", peak < MOST_MEMORY_MB),
    ]

    with clotho.serve() as served:
        yield browse(served, traffic, count)


def browse(served: Served, traffic: Traffic, count: int) -> list[Verdict]:
    """The requests that the page makes."""
    rated = served.clotho.run("list", "--limit", str(RATED))
    for index, summary in enumerate(rated):
        served.post("/v1/feedback", {"id": summary["id"], "rating": "bad" if index % 4 == 0 else "good"})

    def listing(**query: object) -> str:
        return f"/ui/api/trajectories?{urlencode(query)}"

    common, usual = traffic.words[0], traffic.words[1_000]
    requests = {
        "List": listing(),
        "List, half way down": listing(offset=count // 2),
        "Inbox": listing(inbox="true"),
        "Filter by rating": listing(rating="bad"),
        "Filter by model": listing(model=MODELS[0]),
        "Search, the commonest word": listing(search=common),
        "Search, the 1,000th word": listing(search=usual),
        "Search, both words": listing(search=f"{common} {usual}"),
        "Search, a word used once": listing(search=f"ticket{count - 1}"),
        "Search and filter": listing(search=common, model=MODELS[0], rating="unrated"),
        "Counts and filter menus": "/ui/api/facets",
        "One trajectory": f"/ui/api/trajectories/{rated[0]['id']}",
    }
    timed = {name: time_request(served, path) for name, path in requests.items()}
    print_table(
        ["Page request", "Matches", "First (ms)", "Median (ms)"],
        (
            [name, f"{reply.get('total', 1):,}", f"{times[0]:.1f}", f"{statistics.median(times):.1f}"]
            for name, (reply, times) in timed.items()
        ),
    )
    slowest = max(statistics.median(times) for _, times in timed.values())
    return [
        Verdict("every request finds something", all(reply.get("total", 1) for reply, _ in timed.values())),
        Verdict(f"the slowest takes {slowest:.0f} ms (target {MOST_PAGE_MS})", slowest <= MOST_PAGE_MS),
    ]


def time_request(served: Served, path: str) -> tuple[Json, list[float]]:
    """Its reply, and the milliseconds of each try."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        reply = served.get(path)
        times.append(1000 * (time.perf_counter() - start))
    return reply, times
