"""The model and the agent loop, which run in the binary."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from clotho._bridge import Json, current


@dataclass
class ToolError:
    """A call that failed. The model was told, and went on."""

    turn: int
    """From 1."""
    tool_name: str
    arguments: str
    error: str
    tool_result: str


@dataclass
class AgentResult:
    messages: list[Json]
    """The whole conversation, in OpenAI's form. Thinking is under `reasoning_content`."""
    managed_state: Json | None = None
    """Always None: the binary keeps the tokens."""
    turns_used: int = 0
    finished_naturally: bool = False
    """False at the turn limit, and for a reply that was cut off."""
    reasoning_per_turn: list[str | None] = field(default_factory=list)
    tool_errors: list[ToolError] = field(default_factory=list)

    @property
    def answer(self) -> str:
        """The last reply, without its thinking. A think block that was never closed leaves nothing."""
        replies = (message for message in reversed(self.messages) if message["role"] == "assistant")
        return next((message["content"] for message in replies), "")


def read_result(sent: Json) -> AgentResult:
    fields: Json = sent | {"tool_errors": [ToolError(**error) for error in sent["tool_errors"]]}
    return AgentResult(**fields)


class Record(dict[str, Any]):
    """A JSON object that reads like those of OpenAI's client: `completion.choices[0].message.content`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def model_dump(self) -> Json:
        return dict(self)


def as_records(value: Any) -> Any:
    if isinstance(value, dict):
        return Record({key: as_records(part) for key, part in value.items()})
    return [as_records(part) for part in value] if isinstance(value, list) else value


class Server:
    """The endpoint under `env process` and `env evaluate`, and otherwise the judge."""

    async def chat_completion(
        self,
        *,
        messages: list[Json],
        n: int = 1,
        max_tokens: int | None = None,
        temperature: float = 1.0,
        tools: list[Json] | None = None,
        extra_body: Json | None = None,
        **more: Any,
    ) -> Record:
        """Other arguments, such as `response_format`, go into the request to an endpoint."""
        max_tokens = more.pop("max_completion_tokens", max_tokens)
        extra = {key: value for key, value in more.items() if key not in ("model", "split", "timeout")}
        sampling = {"max_tokens": max_tokens, "temperature": temperature, "extra": extra | (extra_body or {})}
        choices = await current().wait("chat", messages=messages, tools=tools or [], n=n, **sampling)
        for choice in choices:
            choice["message"] = {"tool_calls": None, "reasoning_content": None} | choice["message"]
        return Record(object="chat.completion", choices=as_records(choices), usage=None)


@dataclass
class AgentLoop:
    """For `evaluate`: runs the model that is being evaluated, in the sandbox of `ToolContext(task_id)`."""

    server: Server
    tool_schemas: list[Json]
    valid_tool_names: Collection[str]
    """Not read: the model may call any tool of the environment."""
    max_turns: int = 30
    task_id: str = ""
    temperature: float = 1.0
    max_tokens: int | None = None
    extra_body: Json | None = None
    budget_config: None = None

    def __post_init__(self) -> None:
        self.task_id = self.task_id or str(uuid.uuid4())

    async def run(self, messages: list[Json]) -> AgentResult:
        """Adds the model's work to `messages`."""
        sent = await current().wait(
            "loop",
            task=self.task_id,
            max_turns=self.max_turns,
            messages=messages,
            tools=self.tool_schemas or [],
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            extra=self.extra_body or {},
        )
        messages += sent["messages"][len(messages) :]
        return read_result(sent | {"messages": messages})
