"""Times `clotho api` beside atroposlib's `run-api`. Exits 1 if the target is missed.

Environments post groups of 16 x 2,048 tokens with their log-probs, gzipped as atroposlib does it, while a
trainer fetches batches of 128 sequences. Bodies are made before the clock starts and read after it stops.
"""

import argparse
import gzip
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median

from atropos import Api, clotho_api, run_api
from binary import Clotho
from measuring import Verdict, print_table, print_verdicts

GROUP, LENGTH, PROMPT, BATCH = 16, 2048, 256, 128
SENDERS = 4
LEAST_RATIO = 15
GZIP = {"content-type": "application/json", "content-encoding": "gzip"}


def make_group(mark: int) -> bytes:
    rng = random.Random(mark)
    prompt = [mark] + [rng.randrange(150_000) for _ in range(PROMPT - 1)]
    replies = [[rng.randrange(150_000) for _ in range(LENGTH - PROMPT)] for _ in range(GROUP)]
    group = {
        "tokens": [prompt + reply for reply in replies],
        "masks": [[-100] * PROMPT + reply for reply in replies],
        "inference_logprobs": [[1.0] * PROMPT + [-rng.expovariate(1) for _ in reply] for reply in replies],
        "scores": [rng.random() for _ in replies],
        "env_id": 0,
    }
    return gzip.compress(json.dumps(group).encode(), 6)


def groups_a_second(api: Api, bodies: list[bytes], accept: str) -> float:
    def send(own: list[bytes]) -> None:
        with closing(api.connect()) as connection:
            for body in own:
                connection.request("POST", "/scored_data", body, GZIP)
                assert json.load(connection.getresponse()) == {"status": "received"}

    api.ok("GET /reset_data")
    api.start(BATCH)
    api.ok(
        "POST /register-env",
        {"max_token_length": LENGTH, "desired_name": "a", "weight": 1, "group_size": GROUP},
    )
    replies: list[bytes] = []
    with ThreadPoolExecutor(SENDERS) as pool, closing(api.connect()) as trainer:
        start = time.perf_counter()
        sending = [pool.submit(send, bodies[nth::SENDERS]) for nth in range(SENDERS)]
        while len(replies) < len(bodies) * GROUP // BATCH:
            trainer.request("GET", "/batch", headers={"accept-encoding": accept})
            if len(reply := trainer.getresponse().read()) > 1000:
                replies.append(reply)
            else:
                time.sleep(0.01)
                for sender in filter(lambda sender: sender.done(), sending):
                    sender.result()
        seconds = time.perf_counter() - start
    batches = (json.loads(it if it.startswith(b"{") else gzip.decompress(it))["batch"] for it in replies)
    if sorted(group["tokens"][0][0] for batch in batches for group in batch) != list(range(len(bodies))):
        sys.exit("Not every group came back once.")
    return len(bodies) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    bodies = [make_group(mark) for mark in range(options.batches * BATCH // GROUP)]
    rates = {}
    with tempfile.TemporaryDirectory() as home, clotho_api(Clotho(Path(home))) as ours, run_api() as theirs:
        for accept in ("gzip", "identity"):
            turns = [
                [groups_a_second(api, bodies, accept) for api in (ours, theirs)]
                for _ in range(options.repeats)
            ]
            rates[accept] = [median(own) for own in zip(*turns, strict=True)]
    print_table(
        ["The trainer accepts", "Clotho, groups/s", "run-api, groups/s", "Ratio"],
        ([accept, f"{a:.1f}", f"{b:.1f}", f"{a / b:.1f}"] for accept, (a, b) in rates.items()),
    )
    # `requests`, which trainers use, accepts gzip unless it is told not to.
    is_met = rates["gzip"][0] >= LEAST_RATIO * rates["gzip"][1]
    sys.exit(
        not print_verdicts(
            [Verdict(f"At least {LEAST_RATIO} times the groups, for a trainer that accepts gzip", is_met)]
        )
    )


if __name__ == "__main__":
    main()
