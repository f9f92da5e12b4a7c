import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from clotho._bridge import UNDER_WAY, Json, current
from clotho._config import APIServerConfig, Config
from clotho._context import ToolContext
from clotho._loop import AgentResult, Server

# Where Hermes's files keep their held-out items.
HELD_OUT = ("eval_items", "_eval_items", "eval_tasks", "eval_dataset")


class Row(dict[str, Any]):
    """A row of a data file or a hub dataset."""

    origin: str


class Environment:
    """A task. Give it `items` or a `dataset_name`, and `compute_reward`; the rest is optional."""

    name: str | None = None
    env_config_cls: ClassVar[type[Config]] = Config
    items: Iterable[Any] | None = None
    one_loop: ClassVar[bool | None] = None
    """True runs every reward on the main thread, in the event loop of `setup`. False gives each its own
    thread. By default it is True if the environment holds something that is tied to that loop."""

    def __init__(
        self,
        config: Config,
        server_configs: Sequence[APIServerConfig] = (),
        slurm: bool = False,
        testing: bool = False,
    ) -> None:
        self.config = config
        self.server = Server()
        self._drawn = 0

    @classmethod
    def config_init(cls) -> tuple[Config, Sequence[APIServerConfig]]:
        """The defaults, which `--env.x` and `--openai.x` change."""
        return cls.env_config_cls(), []

    async def setup(self) -> None:
        """Runs once, before anything else."""

    async def get_next_item(self) -> Any:
        """An item can be any object. This may cycle, go on for ever, or end by returning None."""
        items = self.items = self.items if isinstance(self.items, list) else list(self.items or ())
        self._drawn += 1
        return items[(self._drawn - 1) % len(items)] if items else None

    def held_out_items(self) -> Iterable[Any] | None:
        """With None, about one item in ten is held out, by its prompt."""
        return next((items for name in HELD_OUT if (items := getattr(self, name, None))), None)

    def format_prompt(self, item: Any) -> str | list[Json]:
        """The user's message, or a list of messages."""
        prompt: str | list[Json] = item if isinstance(item, str) else item[self.config.prompt_field]
        return prompt

    def starting_files(self, item: Any) -> Mapping[str, str]:
        """Paths and their text, which are in the sandbox from the start."""
        files = item.get("files") if isinstance(item, Mapping) else None
        # Parquet gives each row the keys of all.
        return {k: text for k, text in files.items() if isinstance(text, str)} if type(files) is dict else {}

    async def compute_reward(self, item: Any, result: AgentResult, ctx: ToolContext) -> float:
        """Full reward is 1."""
        raise NotImplementedError

    async def evaluate(self, *args: Any, **kwargs: Any) -> None:
        """For `env evaluate`. This one has Clotho roll out and score each held-out item."""
        current().logged["held_out"] = True

    async def wandb_log(self, wandb_metrics: Json | None = None) -> None:
        """Runs after each training step. The numbers that reach here join that step's metrics."""
        current().logged.update(wandb_metrics or {})

    async def evaluate_log(
        self,
        metrics: Json,
        samples: Iterable[Any] | None = None,
        generation_parameters: Json | None = None,
        **unused: Any,
    ) -> None:
        """Hands `env evaluate` what it is to write."""
        logged = current().logged
        logged.setdefault("metrics", {}).update(metrics)
        logged.setdefault("samples", []).extend(samples or ())
        logged.setdefault("generation_parameters", {}).update(generation_parameters or {})

    def load_dataset(self, name: str | None = None, split: str | None = None) -> list[Json]:
        """For `setup`: the rows of a data file or a hub dataset, by default those that the config names."""
        if not (name := name or self.config.dataset_name):
            raise ValueError("name a file or a hub dataset, or set dataset_name")
        return read_rows(current().ask("rows", name=name, split=split or self.config.dataset_split))

    def _resolve_tools_for_group(self) -> tuple[list[Json], set[str]]:
        """The schemas and the names of the model's tools."""
        schemas: list[Json] = current().ask("tools")
        return schemas, {schema["function"]["name"] for schema in schemas}

    @classmethod
    def cli(cls) -> None:
        """Makes `python my_env.py process` stand for `clotho env process my_env.py`, and so on."""
        if UNDER_WAY:
            return
        file, command, *flags = sys.argv if sys.argv[1:] else [*sys.argv, "--help"]
        noted = Path(__file__).with_name("binary")
        # A wheel puts it among the interpreter's scripts, which need not be on PATH.
        installed = shutil.which("clotho", path=sysconfig.get_path("scripts")) or "clotho"
        binary = noted.read_text() if noted.exists() else installed
        os.execvp(binary, [binary, "env", command, file, "--python", sys.executable, *flags])


def read_rows(sent: list[tuple[str, Json]]) -> list[Json]:
    rows = [Row(fields) for _, fields in sent]
    for row, (origin, _) in zip(rows, sent, strict=True):
        row.origin = origin
    return list(rows)
