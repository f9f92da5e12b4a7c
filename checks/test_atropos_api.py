"""The same requests go to atroposlib's `run-api` and to `clotho api`. They agree, but for listed defects."""

import gzip
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pytest

from atropos import Api, clotho_api, run_api, trainer
from binary import Clotho
from common import ROOT, Json

pytestmark = pytest.mark.long


@dataclass
class Both:
    theirs: Api
    ours: Api
    requests: int = 0

    def agree(self, route: str, body: Any = None, **headers: str) -> Any:
        theirs, ours = (essence(*api.ask(route, body, **headers)) for api in (self.theirs, self.ours))
        assert ours == theirs, f"request {self.requests}: {route} {body}"
        self.requests += 1
        return ours[1]


def essence(status: int, reply: Any) -> tuple[int, Any]:
    """Without the wording of errors, or the random number that registration gets."""
    if status == 422:
        first = reply["detail"][0]
        assert first["msg"] and "input" in first
        return status, (first["type"], None if first["type"] == "json_invalid" else first["loc"])
    if isinstance(reply, dict):
        reply |= {key: type(reply[key]) for key in ("uuid", "error") if key in reply}
    return status, None if status == 400 else reply


@pytest.fixture(scope="module")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Both]:
    with run_api() as theirs, clotho_api(Clotho(tmp_path_factory.mktemp("home"))) as ours:
        yield Both(theirs, ours)


@pytest.fixture
def both(servers: Both) -> Both:
    servers.agree("GET /reset_data")
    return servers


def applicant(group_size: int, **more: Any) -> Json:
    return {"max_token_length": 64, "desired_name": "env", "weight": 1.0, "group_size": group_size} | more


def group(size: int, env_id: int | None = None, mark: int = 1) -> Json:
    rows = {"tokens": [[mark, 2]] * size, "masks": [[-100, 2]] * size, "scores": [0.5] * size}
    return rows | {"env_id": env_id}


def random_group(rng: random.Random, size: int, env_id: int | None) -> Json:
    tokens = [[rng.randrange(50_000) for _ in range(rng.randint(2, 60))] for _ in range(size)]

    def each(entry: Callable[[], Any]) -> list[list[Any]]:
        return [[entry() for _ in row] for row in tokens]

    optional = {
        "inference_logprobs": each(lambda: -rng.expovariate(1) * 10 ** -rng.randrange(9)),
        "ref_logprobs": rng.choice([[], None, each(lambda: -rng.random())]),
        "advantages": each(lambda: rng.choice([0, 1e20, "0.5", True, rng.gauss()])),
        "messages": [[{"role": "user", "content": rng.choice([None, 'é "\n😀']), "reward": 1}]] * size,
        "overrides": [{"temperature": 0.7}] * size,
        "generation_params": {"temperature": 1},
        "group_overrides": {},
        "images": rng.choice([[], "picture", {"a": [1]}]),
        "unknown": 1,
    }
    if rng.random() < 0.2:
        optional = {"distill_token_ids": each(lambda: [7, 8]), "distill_logprobs": each(lambda: [-1, -2.5])}
        chosen = optional
    else:
        chosen = dict(rng.sample(list(optional.items()), rng.randint(0, len(optional))))
    return chosen | {
        "tokens": [[rng.choice([str(row[0]), float(row[0]), row[0]]), *row[1:]] for row in tokens],
        "masks": [[-100, *row[1:]] for row in tokens],
        "scores": [rng.choice([0, 1, "1", rng.random()]) for _ in tokens],
        "env_id": env_id,
    }


def test_before_any_trainer(clotho: Clotho) -> None:
    with run_api() as theirs, clotho_api(clotho) as ours:
        both = Both(theirs, ours)
        for path in [
            "/",
            "/info",
            "/wandb_info",
            "/status",
            "/batch",
            "/latest_example",
            "/nowhere",
            "/register",
        ]:
            both.agree(f"GET {path}")
        both.agree("POST /register-env", applicant(2))
        both.agree("POST /disconnect-env", {"env_id": 0})
        both.agree("POST /register", trainer(8))
        both.agree("POST /register", trainer(8))
        assert both.agree("POST /register-env", applicant(2))["status"] == "wait for trainer to start"


@pytest.mark.parametrize("seed", range(12))
def test_a_seeded_session(both: Both, seed: int) -> None:
    """The trainer keeps up, and groups come in two sizes: otherwise listed defects would show."""
    rng, before, batches = random.Random(seed), both.requests, 0
    small = rng.choice([1, 2, 4])
    both.agree("POST /register", trainer(8 * small) | {"starting_step": rng.choice([0, "7", 3.0])})
    both.agree("GET /batch")
    sizes: list[int] = []
    for _ in range(250):
        action = rng.choices(["join", "post", "list", "ask", "leave"], [1, 12, 3, 8, 0.3])[0]
        if action == "join" or len(sizes) < 2:
            sizes.append(rng.choice([small, 2 * small]))
            terms = {"desired_name": rng.choice("ab"), "max_token_length": rng.choice([64, 2048])}
            both.agree(
                "POST /register-env", applicant(sizes[-1], weight=rng.choice([0.001, 1, 2.5]), **terms)
            )
            continue
        env_id = rng.randrange(len(sizes))
        made = [
            random_group(rng, rng.choice([small, sizes[env_id]]), env_id) for _ in range(rng.randint(0, 3))
        ]
        if action == "post":
            body = json.dumps(made[0] if made else random_group(rng, small, None)).encode()
            if rng.random() < 0.5:
                both.agree("POST /scored_data", gzip.compress(body), content_encoding="gzip")
            else:
                both.agree("POST /scored_data", body)
        elif action == "list":
            both.agree("POST /scored_data_list", made)
        elif action == "leave":
            both.agree("POST /disconnect-env", {"env_id": rng.choice([env_id or 99, 99])})
        else:
            both.agree("GET /status-env", {"env_id": env_id})
            both.agree(
                f"GET {rng.choice(['/status', '/info', '/wandb_info'] + ['/latest_example'] * (batches > 0))}"
            )
        batches += bool(both.agree("GET /batch")["batch"])
    print(f"{both.requests - before} requests agree, with {batches} batches")
    assert batches >= 10


@pytest.mark.parametrize("shares", [(0.25, None), (0.5, 0.25), (None, 0.5), (1.0, 1.0)])
def test_shares_that_can_be_met(both: Both, shares: tuple[float | None, ...]) -> None:
    rng = random.Random(0)
    both.agree("POST /register", trainer(16))
    both.agree("GET /batch")
    for share in shares:
        both.agree("POST /register-env", applicant(2, min_batch_allocation=share))
    for _ in range(10):
        own = [both.agree("GET /status-env", {"env_id": env_id})["self_queue_size"] for env_id in (0, 1)]
        due = [env_id for env_id in (0, 1) for _ in range(6 - own[env_id])]
        for env_id in rng.sample(due, len(due)):
            both.agree("POST /scored_data", random_group(rng, 2, env_id))
            both.agree("GET /status-env", {"env_id": 1 - env_id})
        assert len(both.agree("GET /batch")["batch"]) == 8


def test_requests_that_both_refuse(both: Both) -> None:
    both.agree("POST /register", trainer(8))
    faults: list[Json] = [{"tokens": None}, {"tokens": [1]}, {"tokens": [[1.5]]}, {"tokens": [["x"]]}]
    faults += [
        {"masks": [[None]]},
        {"scores": ["high"]},
        {"scores": [[1]]},
        {"overrides": [1]},
        {"env_id": "a"},
    ]
    for fault in faults:
        assert both.agree("POST /scored_data", group(1) | fault)[0]
        both.agree("POST /scored_data_list", [group(1), group(1) | fault])
    for route in ["POST /register", "POST /register-env", "POST /scored_data", "GET /status-env"]:
        for body in [None, {}, [], b"{"]:
            both.agree(route, body)
    both.agree("POST /register", trainer(8) | {"wandb_group": None})
    both.agree("POST /scored_data_list", group(1))
    both.agree("POST /scored_data", b"not gzip", content_encoding="gzip")
    both.agree("GET /status-env?env_id=0")
    assert both.agree("GET /status")["queue_size"] == 0


def marks(api: Api) -> Any:
    status, reply = api.ask("GET /batch")
    return [it["tokens"][0][0] for it in reply["batch"] or []] if status == 200 else status


def sending(
    *groups: Json, envs: tuple[Json, ...] = (), then: Callable[[Api], Any] = marks
) -> Callable[[Api], Any]:
    """To a trainer that wants four sequences. Gives each post's status, and then what `then` does."""

    def play(api: Api) -> Any:
        api.start(4)
        for env in envs:
            api.ok("POST /register-env", env)
        return [api.ask("POST /scored_data", it)[0] for it in groups], then(api)

    return play


def early_data(api: Api) -> Any:
    api.ok("POST /scored_data", group(4))
    api.ok("POST /register", trainer(4))
    return api.ok("GET /info")["batch_size"]


def second_trainer(api: Api) -> Any:
    api.start(4)
    api.start(8)
    return api.ok("GET /info")["batch_size"]


def backlog(api: Api) -> Any:
    return marks(api), api.ok("GET /status")


def gzipped(body: bytes) -> Callable[[Api], Any]:
    return lambda api: api.ask("POST /scored_data", body, content_encoding="gzip")[0]


def standing(env_id: int) -> Callable[[Api], Any]:
    return lambda api: api.ask("GET /status-env", {"env_id": env_id})[0]


PAIR, OWED = applicant(2), applicant(1, min_batch_allocation=0.5)
PACKED = gzip.compress(json.dumps(group(1)).encode())
DEFECTS: dict[str, tuple[Callable[[Api], Any], Any, Any]] = {
    "A web page": (lambda api: api.ask("GET /info", origin="http://page.invalid")[0], 200, 403),
    "A group before `/register`": (early_data, -1, 4),
    "A second trainer": (second_trainer, 4, 8),
    "A backlog": (
        sending(group(4, mark=1), group(4, mark=2), then=backlog),
        ([200, 200], ([2], {"current_step": 2, "queue_size": 0})),
        ([200, 200], ([1], {"current_step": 1, "queue_size": 1})),
    ),
    "A NaN": (
        sending(group(2), group(2) | {"scores": [0, float("nan")]}, group(2)),
        ([200] * 3, 500),
        ([200, 422, 200], [1, 1]),
    ),
    "A group sent twice": (
        sending(*[group(2) | {"group_id": "a"}] * 2),
        ([200] * 2, [1, 1]),
        ([200] * 2, []),
    ),
    "A ragged or empty group": (
        sending(group(1) | {"masks": [[2]]}, group(0), group(1) | {"tokens": [[-1, 2]]}),
        ([200] * 3, []),
        ([422] * 3, []),
    ),
    "An unknown environment": (sending(group(2, 5), then=standing(5)), ([200], 500), ([422], 404)),
    "A batch size of 0": (lambda api: api.ask("POST /register", trainer(0))[0], 200, 422),
    "Parts of 3 and 1": (
        sending(group(3, 0), group(1, 0), envs=(applicant(4),)),
        ([200] * 2, []),
        ([200] * 2, [1, 1]),
    ),
    "A group larger than its environment's": (sending(group(4, 0), envs=(PAIR,)), ([200], []), ([200], [1])),
    "A group larger than the batch": (sending(group(8), group(4)), ([200] * 2, []), ([422, 200], [1])),
    "A share that is not met": (
        sending(*[group(1, 0)] * 3, group(1, 1, mark=2), envs=(applicant(1), OWED)),
        ([200] * 4, [2, 1, 1, 1]),
        ([200] * 4, []),
    ),
    "Truncated gzip": (gzipped(PACKED[:-6]), 500, 400),
    "Gzip that inflates past": (gzipped(gzip.compress(b" " * (257 << 20), 1) + PACKED), 200, 413),
    "Weights that total 0": (
        sending(envs=(applicant(2, weight=-1),), then=standing(0)),
        ([], 500),
        ([], 200),
    ),
    "`/batch` after a reset": (lambda api: api.ask("GET /batch")[0], 500, 200),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_each_difference_is_a_documented_defect(both: Both, defect: str) -> None:
    play, theirs, ours = DEFECTS[defect]
    for api in (both.theirs, both.ours):
        api.start(1)
        api.ok("GET /reset_data")
    assert (play(both.theirs), play(both.ours)) == (theirs, ours)
    assert f"| {defect}" in (ROOT / "docs/atropos.md").read_text()
