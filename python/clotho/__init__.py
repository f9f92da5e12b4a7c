"""Environments for Clotho: items, a prompt and a reward. The loop, tools and sandbox are the binary's."""

from clotho._bridge import ServiceError
from clotho._config import APIServerConfig, Config, Field
from clotho._context import ToolContext
from clotho._environment import Environment
from clotho._loop import AgentLoop, AgentResult, Server, ToolError

__all__ = [
    "APIServerConfig",
    "AgentLoop",
    "AgentResult",
    "Config",
    "Environment",
    "Field",
    "Server",
    "ServiceError",
    "ToolContext",
    "ToolError",
]
