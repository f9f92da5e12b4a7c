"""Clotho's types under the names that Hermes, Atropos and pydantic give them."""

from enum import Enum
from typing import Any

from clotho import AgentLoop, AgentResult, APIServerConfig, Config, Environment, Field, ToolContext, ToolError

__all__ = ["APIServerConfig", "AgentResult", "Field", "ToolContext", "ToolError"]

HermesAgentBaseEnv = Environment
HermesAgentEnvConfig = BaseEnvConfig = Config
HermesAgentLoop = AgentLoop
Item = Any
Message = ScoredDataGroup = ScoredDataItem = dict


class EvalHandlingEnum(Enum):
    STOP_TRAIN = "STOP_TRAIN"
    LIMIT_TRAIN = "LIMIT_TRAIN"
    NONE = "NONE"
