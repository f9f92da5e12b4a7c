"""An invented morning of an agent's work, to fill the page with."""

import json

from binary import Served
from common import Json
from scripted import Call, Reply, Scripted

SYSTEM = "You are a careful engineering assistant. Use the tools to check before you answer."
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("terminal", "read_file", "patch", "search_files")
]
MODEL = "qwen3-32b"

Line = list[str | Reply]
"""The user's message, then replies. After a reply come its calls' results, or the user again."""

BACKUP: Line = [
    "The nightly backup has failed since Tuesday. Can you find out why?",
    Reply(
        reasoning="The unit's log should say how it fails. A full disk is the usual cause, so check both.",
        calls=(
            Call("terminal", {"command": "journalctl -u backup.service --since tuesday | tail -n 20"}),
            Call("terminal", {"command": "df -h /mnt/backup"}),
        ),
    ),
    json.dumps(
        {"output": "pg_dump: error: could not write to output file\nNo space left on device", "exit_code": 0}
    ),
    "Filesystem  Size  Used  Avail  Use%\n/dev/sdb1   500G  500G      0  100%",
    Reply(calls=(Call("read_file", {"path": "/etc/backup/prune.sh"}),)),
    "find /mnt/backup -name '*.sql.gz' -mtime +14 -delete",
    Reply(
        "**The backup disk is full**, because old dumps are no longer pruned. They are now written as "
        "`.sql.zst`, but `prune.sh` still looks for `.sql.gz`. This matches both:\n\n"
        "```sh\nfind /mnt/backup -name '*.sql.*' -mtime +14 -delete\n```\n\n"
        "I have not deleted anything. Shall I make the change and run the backup again?"
    ),
]

OTHERS: list[Line] = [
    ["Write a cron line for 02:30 on weekdays", Reply("`30 2 * * 1-5`")],
    ["Summarise the open pull requests", Reply("There are four. The first moves the", finish="length")],
    [
        "Which queries got slower after the upgrade?",
        Reply(calls=(Call("terminal", {"command": "psql -f slow_queries.sql"}),)),
        "orders_by_day 41 380\nstock_levels 12 95",
        Reply(
            "Two did:\n\n| Query | Before | After |\n|---|---|---|\n| `orders_by_day` | 41 ms | 380 ms |\n"
            "| `stock_levels` | 12 ms | 95 ms |\n\n1. Run `ANALYZE`, since an upgrade drops the statistics.\n"
            "2. If they stay slow, compare the plans."
        ),
    ],
    ["Why is the Docker image 2 GB?", Reply("The build tools are in the final stage. Use two stages.")],
    [
        "Draft release notes for 2.4",
        Reply("## 2.4\n\n- Exports resume after a restart.\n- Search is faster."),
    ],
    [
        "Find where we parse ISO dates",
        Reply(calls=(Call("search_files", {"pattern": "fromisoformat"}),)),
        "billing/periods.py:18",
        Reply("Only in `billing/periods.py`, on line 18."),
    ],
    [
        "Make the flaky upload test reliable",
        Reply("It races the worker. Wait for the job, not for a second."),
    ],
]

QUESTION = "How do I undo my last commit but keep the changes?"
ANSWERS = (
    "```sh\ngit reset --soft HEAD~1\n```\n\nThe changes stay staged. If you have already pushed the commit, "
    "use `git revert` instead, so that nobody else's history is rewritten.",
    "Run `git reset --hard HEAD~1` to go back one commit.",
)


def record(served: Served, upstream: Scripted, line: Line, model: str = MODEL, tags: str = "") -> str:
    """Plays a line through the proxy, as an agent would, and returns the id of its last turn."""
    messages: list[Json] = [{"role": "system", "content": SYSTEM}]
    waiting: list[Call] = []
    turn = ""
    for part in line:
        if isinstance(part, Reply):
            upstream.say(part)
            turn = served.chat(messages, model, tags, tools=TOOLS)
            messages.append(part.message())
            waiting = list(part.calls)
        elif waiting:
            messages.append({"role": "tool", "tool_call_id": waiting.pop(0).id, "content": part})
        else:
            messages.append({"role": "user", "content": part})
    return turn


def record_pair(served: Served, upstream: Scripted, question: str = QUESTION) -> list[str]:
    """Asks two models the same question."""
    models = (MODEL, "llama-3.3-70b")
    return [
        record(served, upstream, [question, Reply(answer)], model)
        for answer, model in zip(ANSWERS, models, strict=True)
    ]


def record_all(served: Served, upstream: Scripted) -> None:
    record_pair(served, upstream)
    for line in OTHERS:
        record(served, upstream, line)
    record(served, upstream, BACKUP, tags="ops")
