"""What the binary asks of an environment's file, in the order that it asks."""

import ast
import codecs
import copy
import inspect
import math
import numbers
import random
import sys
from collections import deque
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from clotho._bridge import Json, current
from clotho._config import APIServerConfig, Config
from clotho._context import ToolContext
from clotho._environment import Environment, read_rows
from clotho._fields import declared, type_name
from clotho._items import Items, outcome
from clotho._loop import read_result

# Their objects belong to the event loop that first uses them.
LOOP_BOUND = ("aiohttp", "anthropic", "asyncio", "_asyncio", "httpx", "openai")
# In Atropos an environment may take over the rollout itself.
NEVER_CALLED = ("collect_trajectories", "collect_trajectory", "postprocess_histories")


class Refusal(Exception):
    """Its message says all, and a traceback would add nothing."""


class Session:
    env: Environment
    items: Items
    twin: Environment | None = None
    one_loop = False

    async def open(self, file: str, changes: Json) -> Json:
        # Not `--seed`: what is held out must be the same in every run.
        random.seed(0)
        self.file, self.module = file, imported(Path(file))
        cls = chosen_class(self.module, Path(file))
        defaults, servers = cls.config_init()
        self.cls, self.config = cls, changed(defaults, cls.env_config_cls, changes)
        self.servers: list[Any] = list(servers) if isinstance(servers, list | tuple) else [servers]
        classes = [base for base in cls.__mro__ if base not in Environment.__mro__]
        ours = APIServerConfig().model_dump()
        return {
            "name": cls.name or Path(file).stem,
            "config": self.config.model_dump(),
            "chosen": chosen_fields(self.config),
            "fields": own_fields(self.config),
            "undeclared": list(self.config.model_extra),
            "servers": [{key: getattr(server, key, None) for key in ours} for server in self.servers],
            "uses_server": any(".server" in source_of(base) for base in classes),
            "evaluates_itself": cls.evaluate is not Environment.evaluate,
            "never_called": [name for name in NEVER_CALLED if hasattr(cls, name)],
        }

    async def load(self, trains: bool, data: Any, eval_data: Any) -> Json:
        """`data` and `eval_data` are rows that replace the class's items."""
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(0)
        env = self.env = self.cls(config=self.config, server_configs=self.servers, slurm=False, testing=False)
        await outcome(env.setup())
        if data is None and env.items is None and self.cls.get_next_item is Environment.get_next_item:
            if not env.config.dataset_name:
                raise Refusal("it has no items; give it `items`, a `dataset_name`, or `get_next_item`")
            env.items = env.load_dataset()
        items = self.items = Items(env, self.file)
        own = await outcome(env.held_out_items()) if eval_data is None else read_rows(eval_data)
        held_out = None if own is None else await items.listed(own)
        if held_out is not None and not trains:
            training = []
        else:
            training = await (items.training() if data is None else items.listed(read_rows(data)))
        held = [*vars(env).values(), *vars(self.cls).values(), *vars(self.module).values()]
        is_bound = any(type(value).__module__.partition(".")[0] in LOOP_BOUND for value in held)
        self.one_loop = is_bound if env.one_loop is None else env.one_loop
        return {
            "training": training,
            "held_out": held_out,
            "skipped": items.skipped,
            "is_capped": items.is_capped,
            "one_loop": self.one_loop,
        }

    async def reward(self, number: int, is_held_out: bool, task: str, result: Json) -> float:
        env = self.examiner() if is_held_out else self.env
        reward = await outcome(
            env.compute_reward(self.items.known[number], read_result(result), ToolContext(task))
        )
        if not hasattr(reward, "__float__") or not math.isfinite(reward):
            code = inspect.unwrap(self.cls.compute_reward).__code__
            place = f'File "{code.co_filename}", line {code.co_firstlineno}, in compute_reward'
            raise Refusal(f"it returned {reward!r:.80}, and must return a finite number\n  {place}")
        return float(reward)

    async def report(self) -> Json:
        metrics: Json = {}
        await outcome(self.env.wandb_log(metrics))
        return {name: it for name, it in (metrics | current().logged).items() if isinstance(it, numbers.Real)}

    async def evaluate(self) -> Json:
        await outcome(self.env.evaluate())
        return current().logged

    def examiner(self) -> Environment:
        """Scores held-out items, so that what a reward notes for `wandb_log` is about training alone."""
        if self.twin is None:
            twin = copy.copy(self.env)
            shared = {name: value for base in self.cls.__mro__[::-1] for name, value in vars(base).items()}
            buffers = {
                name: it for name, it in shared.items() if isinstance(it, CONTAINERS) and name[:2] != "__"
            }
            vars(twin).update(detached(buffers | vars(self.env)))
            self.twin = twin
        return self.twin


CONTAINERS = (list, dict, set, deque)


def detached(value: Any, depth: int = 3) -> Any:
    """Copies lists, dictionaries and sets, and shares whatever else is in them, such as a model."""
    if depth == 0 or not isinstance(value, CONTAINERS):
        return value
    value = copy.copy(value)
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            value[key] = detached(value[key], depth - 1)
    return value


def source(file: Path) -> str:
    """Python itself refuses UTF-16 and Windows-1252, in which editors save too."""
    data = file.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeDecodeError):
        return data.decode("cp1252")


def imported(file: Path) -> ModuleType:
    """As `python file` would, but under its own name, and leaving no `__pycache__`."""
    module = ModuleType(
        f"{file.stem}_" if file.stem in {*sys.modules, *sys.stdlib_module_names} else file.stem
    )
    module.__file__ = str(file.resolve())
    sys.modules[module.__name__], sys.argv[:] = module, [str(file)]
    sys.path.insert(0, str(file.resolve().parent))
    exec(compile(source(file), module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def chosen_class(module: ModuleType, file: Path) -> type[Environment]:
    """The one whose `cli` the file calls, or else the only one that it defines."""
    classes = {
        name: it for name, it in vars(module).items() if isinstance(it, type) and issubclass(it, Environment)
    }
    calls = [node for node in ast.walk(ast.parse(source(file))) if isinstance(node, ast.Attribute)]
    named = {classes.get(ast.unparse(call.value)) for call in calls if call.attr == "cli"}
    own = {it for it in classes.values() if it.__module__ == module.__name__}
    match [it for it in named if it] or [it for it in own if not own.intersection(it.__subclasses__())]:
        case []:
            raise Refusal(
                "it defines no subclass of clotho.Environment; `clotho env new --python` writes one"
            )
        case [only] if only.compute_reward is Environment.compute_reward:
            raise Refusal(
                f"{only.__name__} has no reward; add `async def compute_reward(self, item, result, ctx)`"
            )
        case [only]:
            return only
        case several:
            names = sorted(it.__name__ for it in several)
            raise Refusal(
                f"it defines {' and '.join(names)}; end the file with `{names[0]}.cli()` to choose one"
            )


def changed(config: Config, named: type[Config], changes: Json) -> Config:
    cls = named if issubclass(named, type(config)) else type(config)
    for name in ("enabled_toolsets", "disabled_toolsets"):
        if isinstance(changes.get(name), str):
            changes[name] = [it.strip() for it in changes[name].split(",") if it.strip()]
    try:
        return cls(**{name: getattr(config, name) for name in config.model_fields_set} | changes)
    except ValueError as error:
        faults = error.errors() if hasattr(error, "errors") else []
        told = [
            f"{'.'.join(map(str, it['loc'])) or 'it'} is {it['input']!r:.80}; {it['msg']}" for it in faults
        ]
        raise Refusal(f"in its config, {', and '.join(told) or error}") from None


def chosen_fields(config: Config) -> set[str]:
    """Those that somebody set. The others leave Clotho's own defaults in force."""
    subclasses = [base for base in type(config).__mro__ if base not in Config.__mro__]
    own = {name for base in subclasses for name in (*inspect.get_annotations(base), *vars(base))}
    return config.model_fields_set | own.intersection(config.model_dump())


def own_fields(config: Config) -> list[Json]:
    """Those that its class adds to ours."""
    ours, values = declared(Config), config.model_dump()
    return [
        {"name": name, "kind": type_name(kind), "description": description or "", "value": values[name]}
        for name, (kind, description) in declared(type(config)).items()
        if name not in ours and name in values
    ]


def source_of(cls: type) -> str:
    try:
        return inspect.getsource(sys.modules[cls.__module__])
    except (KeyError, OSError, TypeError):
        return ""
