"""A direct connection, Clotho and the LiteLLM proxy, in front of one upstream that answers at once."""

import json
import os
import socket
import statistics
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from binary import Clotho
from common import BUILD, Json
from measuring import Verdict, measure, print_table
from servers import announcing, listening
from traffic import Traffic

LOAD = BUILD / "examples/load"
KEY = "sk-bench-0123456789abcdefghij"  # As `load` sends it.
TASK = "Look at the files of change {serial}, and tell me whether anything is wrong with them."
CONNECTIONS = 64
WARM_UP_S = 2.0
WARM_UP_CONNECTIONS = 8  # To reach every worker.

LEAST_SPEEDUP = 100
MOST_ADDED_MS = 1.0

# As it comes, and on its two servers with a worker for every core. The first and the fastest count.
# By default uvicorn kills a worker that is silent for 5 seconds, as one can be while it starts.
WORKERS = ["--num_workers", str(os.cpu_count())]
LITELLM_SERVERS = {
    "one worker (its default)": [],
    "uvicorn": [*WORKERS, "--timeout_worker_healthcheck", "300"],
    "Granian": [*WORKERS, "--run_granian"],
}
# Files that it would otherwise download.
LITELLM_LOCAL = [
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
]


@dataclass
class Sample:
    """The requests of one kind on one route."""

    seconds: float = 0
    latencies_us: list[int] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return len(self.latencies_us) / self.seconds

    @property
    def median_ms(self) -> float:
        return statistics.median(self.latencies_us) / 1000

    @property
    def p99_ms(self) -> float:
        return sorted(self.latencies_us)[len(self.latencies_us) * 99 // 100] / 1000


class Routes:
    def __init__(
        self, urls: dict[str, str], clotho: Clotho, scratch: Path, rounds: int, seconds: float
    ) -> None:
        self.urls, self.body, self.rounds, self.seconds = urls, scratch / "body.json", rounds, seconds
        self.clotho = clotho
        self.answered = dict.fromkeys(urls, 0)

    def compare(self, body: Json, connections: int) -> dict[str, Sample]:
        """The routes take turns, so that a change in the machine's speed falls on all of them."""
        self.body.write_text(json.dumps(body, separators=(",", ":")))
        samples = {route: Sample() for route in self.urls}
        for route in self.urls:
            self.send(route, max(connections, WARM_UP_CONNECTIONS), WARM_UP_S)
        for _ in range(self.rounds):
            for route, sample in samples.items():
                sent = self.send(route, connections, self.seconds)
                sample.seconds += sent.seconds
                sample.latencies_us += sent.latencies_us
        return samples

    def send(self, route: str, connections: int, seconds: float) -> Sample:
        address = self.urls[route].removeprefix("http://")
        sample = Sample(**measure([LOAD, "send", address, self.body, connections, seconds]).output)
        self.answered[route] += len(sample.latencies_us)
        # A search brings the index up to date, which would otherwise be done in another route's time.
        self.clotho.run("list", "--search", "change", "--limit", "1")
        return sample


def compare_proxies(scratch: Path, traffic: Traffic, rounds: int, seconds: float) -> Iterator[list[Verdict]]:
    clotho = Clotho(scratch / "proxy")
    with ExitStack() as servers:
        direct = servers.enter_context(upstream())
        urls = {
            "Direct": direct,
            "Clotho": servers.enter_context(clotho.serve("--upstream", f"{direct}/v1")).url,
        }
        for server in LITELLM_SERVERS:
            urls[f"LiteLLM {version('litellm')}, {server}"] = servers.enter_context(
                litellm(server, direct, scratch)
            )
        routes = Routes(urls, clotho, scratch, rounds, seconds)

        agent = traffic.agent_request(TASK)
        size = f"{len(json.dumps(agent, separators=(',', ':'))) / 1000:.0f} KB"
        yield report_latency(f"{size}, plain", routes.compare(agent, 1))
        streamed = agent | {"stream": True, "stream_options": {"include_usage": True}}
        yield report_latency(f"{size}, streamed", routes.compare(streamed, 1))
        small = {"model": "scripted", "messages": [{"role": "user", "content": TASK}]}
        yield report_rate(routes.compare(small, CONNECTIONS))

    # `serve` has been killed, with no time to tidy up.
    stored, answered = clotho.count(), routes.answered["Clotho"]
    yield [Verdict(f"{stored:,} trajectories stored for {answered:,} requests answered", stored == answered)]


def report_rate(samples: dict[str, Sample]) -> list[Verdict]:
    print_table(
        [f"Small, {CONNECTIONS} connections", "Requests a second", "Median (ms)", "99th percentile (ms)"],
        ([route, f"{s.rate:,.0f}", f"{s.median_ms:.2f}", f"{s.p99_ms:.2f}"] for route, s in samples.items()),
    )
    peers = {route: s.rate for route, s in samples.items() if "LiteLLM" in route}
    verdicts = []
    for route in next(iter(peers)), max(peers, key=lambda route: peers[route]):
        speedup = samples["Clotho"].rate / peers[route]
        claim = f"{speedup:.0f}x the requests a second of {route} (target {LEAST_SPEEDUP}x)"
        verdicts.append(Verdict(claim, speedup >= LEAST_SPEEDUP))
    return verdicts


def report_latency(kind: str, samples: dict[str, Sample]) -> list[Verdict]:
    added = {route: sample.median_ms - samples["Direct"].median_ms for route, sample in samples.items()}
    print_table(
        [kind, "Requests", "Median (ms)", "Added (ms)", "99th percentile (ms)"],
        (
            [
                route,
                f"{len(s.latencies_us):,}",
                f"{s.median_ms:.2f}",
                f"{added[route]:.2f}",
                f"{s.p99_ms:.2f}",
            ]
            for route, s in samples.items()
        ),
    )
    claim = f"{added['Clotho']:.2f} ms added at the median (target under {MOST_ADDED_MS:g} ms)"
    return [Verdict(claim, added["Clotho"] < MOST_ADDED_MS)]


def upstream() -> AbstractContextManager[str]:
    return listening([LOAD, "upstream"], announcing("Listening on"), {})


def litellm(server: str, upstream: str, scratch: Path) -> AbstractContextManager[str]:
    """With its production settings, and with no database, callbacks or logging: it records nothing."""
    parameters = {"model": "openai/scripted", "api_base": f"{upstream}/v1", "api_key": KEY}
    config = {
        "model_list": [{"model_name": "scripted", "litellm_params": parameters}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY, "disable_spend_logs": True},
    }
    file = scratch / "litellm.yaml"
    file.write_text(json.dumps(config))
    environment = {
        "PATH": os.defpath,
        "HOME": str(scratch),
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
    } | {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def ready(said: str) -> str | None:
        with suppress(OSError), urllib.request.urlopen(f"{url}/health/liveliness", timeout=5):
            return url
        return None

    command: list[str | Path] = [Path(sys.executable).with_name("litellm"), "--config", file]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    return listening(command + LITELLM_SERVERS[server], ready, environment)
