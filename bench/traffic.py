"""Made-up traffic with the sizes and word frequencies of the real thing. One seed gives one text."""

import itertools
import json
import random
from collections.abc import Iterator

from common import Json

MODELS = ["large", "medium", "small"]
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


class Traffic:
    """Words follow Zipf's law, so the commonest is in every trajectory and most are in few."""

    def __init__(self) -> None:
        self.random = random.Random(0)
        spellings = (
            "".join(self.random.choices(SYLLABLES, k=self.random.randint(2, 4))) for _ in range(60_000)
        )
        self.words = sorted(dict.fromkeys(spellings), key=len)
        """The commonest first."""
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self.words) + 1)))
        self.sentences = [
            " ".join(self.random.choices(self.words, cum_weights=weights, k=14)).capitalize() + "."
            for _ in range(50_000)
        ]

    def text(self, size: int) -> str:
        """Of about this many bytes."""
        sentences: list[str] = []
        while size > 0:
            sentences.append(self.random.choice(self.sentences))
            size -= len(sentences[-1]) + 1
        return " ".join(sentences)

    def tools(self, count: int, size: int) -> list[Json]:
        """Schemas of about `size` bytes in all."""

        def tool(name: str) -> Json:
            fields = {word: {"type": "string", "description": self.text(1)} for word in self.words[:5]}
            parameters = {"type": "object", "properties": fields, "required": list(fields)[:1]}
            schema = {"type": "function", "function": (function := {"name": name, "parameters": parameters})}
            function["description"] = self.text(size // count - len(json.dumps(schema)))
            return schema

        return [tool(f"tool_{index}") for index in range(count)]

    def agent_request(self, task: str) -> Json:
        """The first request of Hermes Agent: 18 tools of 48 KB, and a system prompt of 7 KB."""
        messages = [{"role": "system", "content": self.text(7_000)}, {"role": "user", "content": task}]
        return {"model": "scripted", "messages": messages, "tools": self.tools(18, 48_000)}

    def trajectories(self, count: int) -> Iterator[Json]:
        """Rows of OpenAI messages: one to three questions, half of them answered with a tool's help."""
        setups = [(self.text(1_000), self.tools(2, 1_000)) for _ in range(20)]
        for row in range(count):
            system, tools = self.random.choice(setups)
            messages: list[Json] = [{"role": "system", "content": system}]
            for question in range(self.random.randint(1, 3)):
                messages.append({"role": "user", "content": f"{self.text(150)} See ticket{row}."})
                if self.random.random() < 0.5:
                    messages += self.tool_use(f"call_{row}_{question}")
                messages.append({"role": "assistant", "content": self.text(self.random.randint(100, 900))})
            yield {"model": self.random.choice(MODELS), "messages": messages, "tools": tools}

    def tool_use(self, call_id: str) -> list[Json]:
        function = {"name": "tool_0", "arguments": json.dumps({self.words[0]: self.text(1)})}
        call = {"id": call_id, "type": "function", "function": function}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": self.text(self.random.randint(100, 2_000))},
        ]
