"""Ratings become a better model behind the same endpoint.

Serves the base model, asks it about support tickets, rates and corrects its replies by rule, runs
`clotho improve`, and asks about tickets that it has never seen. It needs `clotho` on the PATH, and works in
a home of its own, so your ratings and your live model are left alone.
"""

import json
import os
import subprocess
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

TICKETS = Path(__file__).parents[1] / "crates/envs/data/tickets"


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def ask(url: str, file: str, count: int) -> list[tuple[str, str, str]]:
    """For each ticket: the reply's id, the reply, and the right answer."""

    def one(line: str) -> tuple[str, str, str]:
        ticket = json.loads(line)
        messages = [{"role": "user", "content": ticket["prompt"]}]
        request = {"model": "live", "messages": messages, "temperature": 0, "max_tokens": 16}
        reply = post(f"{url}/v1/chat/completions", request)
        return reply["id"], reply["choices"][0]["message"]["content"].strip(), ticket["answer"]

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(one, (TICKETS / file).read_text().splitlines()[:count]))


def rate(url: str) -> None:
    for turn, reply, answer in ask(url, "train.jsonl", 256):
        verdict = {"rating": "good"} if reply == answer else {"rating": "bad", "correction": answer}
        post(f"{url}/v1/feedback", {"id": turn, **verdict})


def test(url: str, when: str) -> None:
    replies = ask(url, "test.jsonl", 200)
    right = sum(reply == answer for _, reply, answer in replies)
    print(f"{when}: {right} of {len(replies)} exactly right, such as {replies[0][1]!r}", flush=True)


def main() -> None:
    serve = ["clotho", "serve", "--model", "live", "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or ():
                print(line, end="", flush=True)
                if line.startswith("Listening on"):
                    url = line.split()[-1]
                    break
            else:
                raise SystemExit("clotho serve did not start")
            test(url, "base")
            rate(url)
            subprocess.run(["clotho", "improve"], check=True)
            test(url, "improved")
            subprocess.run(["clotho", "adapter", "rollback"], check=True)
            test(url, "rolled back")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["CLOTHO_HOME"]:
        main()
