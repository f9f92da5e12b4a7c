"""A conversation through each of the real SDKs, with what they heard in one form.

Streams are assembled by the SDKs themselves, where they offer that, so that Clotho's assembly is compared
with somebody else's.
"""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import anthropic
import openai

from common import Json

KEY = "sk-checks-0123456789abcdefghij"
WEATHER = {
    "name": "get_weather",
    "description": "The weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
    },
}
# So small a model, made to call a tool, would go on calling it for ever.
AFTER_ONE_CALL = ["</tool_call>"]


@dataclass(frozen=True)
class Heard:
    """A reply. Two are equal when they differ only in their ids, which are drawn afresh."""

    content: str
    calls: list[tuple[str, Json]]
    finish_reason: str
    tokens: tuple[int, int]
    """Of the prompt, and of the reply."""
    id: str = field(compare=False)
    call_ids: list[str] = field(compare=False)

    def assert_stored_as(self, turn: Json) -> None:
        calls = turn["reply"].get("tool_calls", [])
        stored = Heard(
            turn["reply"]["content"],
            [(call["name"], call["arguments"]) for call in calls],
            turn["finish_reason"],
            (turn["usage"]["prompt_tokens"], turn["usage"]["completion_tokens"]),
            turn["completion_id"],
            [call["id"] for call in calls],
        )
        assert vars(stored) == vars(self)


def openai_client(url: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)


@dataclass
class Conversation(ABC):
    """Sampling is greedy, so the same questions get the same answers."""

    url: str
    model: str
    stream: bool
    max_tokens: int = 48
    history: list[Any] = field(default_factory=list)

    def ask(self, text: str, must_call: bool = False) -> Heard:
        self.history.append({"role": "user", "content": text})
        return self.next_reply(must_call)

    def answer(self, call_id: str, result: str) -> Heard:
        self.history.append(self.tool_result(call_id, result))
        return self.next_reply(must_call=False)

    @abstractmethod
    def next_reply(self, must_call: bool) -> Heard:
        """Adds it to the history, as the SDK's own examples do."""

    @abstractmethod
    def tool_result(self, call_id: str, result: str) -> Json: ...


class Chat(Conversation):
    def next_reply(self, must_call: bool) -> Heard:
        request = {
            "model": self.model,
            "messages": self.history,
            "max_tokens": self.max_tokens,
            "temperature": 0,
        }
        if must_call:
            request |= {"tools": [{"type": "function", "function": WEATHER}], "tool_choice": "required"}
            request["stop"] = AFTER_ONE_CALL
        reply = complete_chat(openai_client(self.url), self.stream, **request)
        self.history.append(reply.choices[0].message.to_dict())
        return heard_in_chat(reply)

    def tool_result(self, call_id: str, result: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": result}


def complete_chat(client: openai.OpenAI, stream: bool, **request: Any) -> Any:
    if not stream:
        return client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
        return events.until_done().current_completion_snapshot


def heard_in_chat(reply: Any, choice: int = 0) -> Heard:
    message = reply.choices[choice].message
    calls = message.tool_calls or []
    return Heard(
        message.content or "",
        [(call.function.name, json.loads(call.function.arguments)) for call in calls],
        reply.choices[choice].finish_reason,
        (reply.usage.prompt_tokens, reply.usage.completion_tokens),
        reply.id,
        [call.id for call in calls],
    )


class Completions(Conversation):
    """It has no history and no tools: each question is a prompt to go on from."""

    def next_reply(self, must_call: bool) -> Heard:
        prompt = self.history.pop()["content"]
        request = {"model": self.model, "prompt": prompt, "max_tokens": self.max_tokens, "temperature": 0}
        create = openai_client(self.url).completions.create
        usage = {"include_usage": True}
        chunks = (
            list(create(**request, stream=True, stream_options=usage)) if self.stream else [create(**request)]
        )
        choices, last = [choice for chunk in chunks for choice in chunk.choices], chunks[-1]
        tokens = last.usage.prompt_tokens, last.usage.completion_tokens
        return Heard(
            "".join(choice.text for choice in choices), [], choices[-1].finish_reason, tokens, last.id, []
        )

    def tool_result(self, call_id: str, result: str) -> Json:
        raise TypeError("a completion calls no tools")


class Responses(Conversation):
    def next_reply(self, must_call: bool) -> Heard:
        request = {
            "model": self.model,
            "input": self.history,
            "max_output_tokens": self.max_tokens,
            "temperature": 0,
        }
        if must_call:
            request |= {"tools": [{"type": "function", **WEATHER}], "tool_choice": "required"}
            request["extra_body"] = {"stop": AFTER_ONE_CALL}
        create = openai_client(self.url).responses.create
        # The SDK's own assembly needs `output_index`, which llama.cpp leaves out. The last event has it all.
        reply = list(create(**request, stream=True))[-1].response if self.stream else create(**request)
        self.history += [item.to_dict() for item in reply.output]
        calls = [item for item in reply.output if item.type == "function_call"]
        assert reply.status == "completed"
        return Heard(
            reply.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            "tool_calls" if calls else "stop",
            (reply.usage.input_tokens, reply.usage.output_tokens),
            reply.id,
            [call.call_id for call in calls],
        )

    def tool_result(self, call_id: str, result: str) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": result}


class Messages(Conversation):
    def next_reply(self, must_call: bool) -> Heard:
        request = {"model": self.model, "messages": self.history, "max_tokens": self.max_tokens}
        request["extra_body"] = {"temperature": 0}
        if must_call:
            tool = {"name": WEATHER["name"], "input_schema": WEATHER["parameters"]}
            request |= {"tools": [tool], "tool_choice": {"type": "any"}, "stop_sequences": AFTER_ONE_CALL}
        messages = anthropic.Anthropic(base_url=self.url, api_key=KEY, max_retries=0).messages
        if self.stream:
            with messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = messages.create(**request)
        self.history.append({"role": "assistant", "content": reply.content})
        calls = [block for block in reply.content if block.type == "tool_use"]
        return Heard(
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls"}[reply.stop_reason],
            (reply.usage.input_tokens + reply.usage.cache_read_input_tokens, reply.usage.output_tokens),
            reply.id,
            [call.id for call in calls],
        )

    def tool_result(self, call_id: str, result: str) -> Json:
        return {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}],
        }
