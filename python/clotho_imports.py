"""The modules that a file written for Hermes imports, served from `clotho.hermes`.

This stands outside the package so that starting an interpreter does not import the package.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# These outrank a checkout of Hermes on the path, whose own would run commands outside the sandbox.
REPLACED = {
    "environments.agent_loop": "AgentResult HermesAgentLoop ToolError",
    "environments.hermes_base_env": "HermesAgentBaseEnv HermesAgentEnvConfig",
    "environments.tool_context": "ToolContext",
}
# These are used only where the real thing is not installed.
STAND_INS = {
    "atroposlib": "",
    "atroposlib.envs": "",
    "atroposlib.envs.base": "APIServerConfig BaseEnvConfig EvalHandlingEnum Item ScoredDataGroup "
    "ScoredDataItem",
    "atroposlib.envs.server_handling": "",
    "atroposlib.envs.server_handling.server_baseline": "APIServerConfig",
    "atroposlib.envs.server_handling.server_manager": "APIServerConfig",
    "atroposlib.type_definitions": "Item Message",
    "environments": "",
    "pydantic": "Field",
}
COMMANDS = ("process", "evaluate", "check", "serve")


class Finder(MetaPathFinder, Loader):
    def __init__(self, modules: dict[str, str]) -> None:
        self.modules = modules

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if fullname in self.modules else None

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> object:
            if name not in self.modules[module.__name__].split():
                raise AttributeError(f"Clotho's stand-in for {module.__name__} has no {name}")
            return getattr(import_module("clotho.hermes"), name)

        # `__file__` is what an ImportError shows in brackets.
        vars(module).update(__getattr__=attribute, __file__="Clotho's stand-in; install the real package")


def install() -> None:
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path[:] = [Finder(REPLACED), *sys.meta_path, Finder(STAND_INS)]


def install_for_script() -> None:
    """`clotho env link` has this run at each start. Any other program must find its own modules."""
    arguments = getattr(sys, "orig_argv", [])
    for script, command in zip(arguments, arguments[1:], strict=False):  # noqa: RUF007 - nothing is imported
        if script.endswith(".py") and command in COMMANDS and is_environment(script):
            install()


def is_environment(script: str) -> bool:
    try:
        with open(script, "rb") as file:  # noqa: PTH123 - pathlib is slow to import
            return b".cli(" in file.read()
    except OSError:
        return False
