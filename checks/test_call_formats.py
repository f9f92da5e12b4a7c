"""The tool-call parsers, against the calls that published chat templates write."""

from collections import Counter
from pathlib import Path

from test_templates import ASK, SOLVE, TEMPLATES, TOOLS, WEATHER, ours, say

KNOWN = {
    "qwen2_5": "hermes",
    "qwen3": "hermes",
    "qwen3_coder": "qwen3_coder",
    "nemotron_3_nano": "qwen3_coder",
    "llama3_1": "llama3_json",
    "llama3_2": "llama3_json",
    "mistral_medium_3_5": "mistral",
    "glm4moe": "glm45",
    "glm4_7": "glm47",
    "gptoss": None,
    "smollm2": None,
}
CALLS = [SOLVE, WEATHER | {"arguments": {"city": "8001", "unit": 'a "b" </tool_call>\n\\ é'}}]


def test_a_templates_format_is_found_and_its_calls_are_read_back(model_dir: Path) -> None:
    cases = [(path, call) for path in TEMPLATES for call in CALLS]
    requests = [
        {
            "template": path.read_text(encoding="utf-8"),
            "messages": [ASK, say("assistant", "", tool_calls=[call])],
            "tools": TOOLS,
            "read_calls": True,
        }
        for path, call in cases
    ]
    formats = {}
    for (path, call), answer in zip(cases, ours(model_dir, requests), strict=True):
        formats[path.stem] = answer.get("format")
        if answer.get("format"):
            assert answer["calls"][-1] | {"id": call["id"]} == call, path.name

    print(Counter(formats.values()))
    assert {name: formats[name] for name in KNOWN} == KNOWN
