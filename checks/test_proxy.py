"""The real `openai` and `anthropic` clients, through `serve --upstream`, in front of a real llama.cpp."""

import socket
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anthropic
import openai
import pytest

from binary import Clotho, Served
from clients import KEY, WEATHER, Chat, Completions, Conversation, Messages, Responses, openai_client
from common import Json
from llama import NAME, llama_server
from scripted import running

each_api = pytest.mark.parametrize("api", [Chat, Completions, Responses, Messages])
each_chat_api = pytest.mark.parametrize("api", [Chat, Responses, Messages])
streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])

QUESTIONS = ["Say hello.", "What is the capital of Italy? One word."]


@pytest.fixture(scope="module")
def llama(gguf_file: Path) -> Iterator[str]:
    with llama_server(gguf_file) as url:
        yield url


@pytest.fixture
def proxy(clotho: Clotho, llama: str) -> Iterator[Served]:
    with clotho.serve("--upstream", f"{llama}/v1") as served:
        yield served


@each_chat_api
@streamed_and_not
def test_a_conversation_is_relayed_and_stored_as_one(
    api: type[Conversation], stream: bool, llama: str, proxy: Served
) -> None:
    direct, proxied = api(llama, NAME, stream), api(proxy.url, NAME, stream)
    heard = [proxied.ask(question) for question in QUESTIONS]
    assert heard == [direct.ask(question) for question in QUESTIONS]
    assert "Rome" in heard[1].content and heard[0].finish_reason == "stop"

    (trajectory,) = proxy.clotho.trajectories()
    assert trajectory["branches"] == []
    for turn, question, reply in zip(trajectory["turns"], QUESTIONS, heard, strict=True):
        assert (turn["input"], turn["model"]) == ([{"role": "user", "content": question}], NAME)
        reply.assert_stored_as(turn)
    assert not any(
        KEY.encode() in file.read_bytes() for file in proxy.clotho.home.rglob("*") if file.is_file()
    )


# Not Responses, where llama.cpp calls every reply complete.
@pytest.mark.parametrize("api", [Chat, Completions, Messages])
@streamed_and_not
def test_a_reply_that_is_cut_off_is_stored_as_such(
    api: type[Conversation], stream: bool, llama: str, proxy: Served
) -> None:
    prompt = "The capital of France is"
    heard = api(proxy.url, NAME, stream, max_tokens=4).ask(prompt)
    assert heard == api(llama, NAME, stream, max_tokens=4).ask(prompt)
    assert (heard.finish_reason, heard.tokens[1]) == ("length", 4)

    (trajectory,) = proxy.clotho.trajectories()
    (turn,) = trajectory["turns"]
    assert turn["input"] == [{"role": "user", "content": prompt}]
    heard.assert_stored_as(turn)
    assert trajectory["faults"] == ["truncated"]


@each_chat_api
@streamed_and_not
def test_a_tool_call_and_its_result_are_stored_together(
    api: type[Conversation], stream: bool, llama: str, proxy: Served
) -> None:
    conversation = api(proxy.url, NAME, stream)
    call = conversation.ask("Weather in Paris?", must_call=True)
    assert call == api(llama, NAME, stream).ask("Weather in Paris?", must_call=True)
    assert (call.calls, call.finish_reason) == ([("get_weather", {"city": "Paris"})], "tool_calls")
    (trajectory,) = proxy.clotho.trajectories()
    (tool,) = trajectory["tools"]
    assert (tool["function"]["name"], tool["function"]["parameters"]) == (
        "get_weather",
        WEATHER["parameters"],
    )

    after = conversation.answer(call.call_ids[0], "Sunny, 21 °C")
    (trajectory,) = proxy.clotho.trajectories()
    first, second = trajectory["turns"]
    call.assert_stored_as(first)
    after.assert_stored_as(second)
    assert second["input"] == [{"role": "tool", "content": "Sunny, 21 °C", "tool_call_id": call.call_ids[0]}]


def test_models_are_listed_as_the_upstream_lists_them(llama: str, proxy: Served) -> None:
    direct, proxied = (
        [(m.id, m.meta) for m in openai_client(url).models.list()] for url in (llama, proxy.url)
    )
    assert proxied == direct and direct[0][0] == NAME


@each_api
@streamed_and_not
def test_a_refusal_reaches_the_client_unchanged(
    api: type[Conversation], stream: bool, llama: str, proxy: Served
) -> None:
    bodies = []
    for url in (llama, proxy.url):
        with pytest.raises(
            (openai.BadRequestError, anthropic.BadRequestError), match="context size"
        ) as raised:
            api(url, NAME, stream).ask("far too long " * 1000)
        bodies.append(raised.value.response.content)
    assert bodies[0] == bodies[1]
    assert "context size" in the_failed_turn(proxy.clotho)["error"]


@each_api
@streamed_and_not
def test_a_dead_upstream_raises(api: type[Conversation], stream: bool, clotho: Clotho) -> None:
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))  # Held, so that nobody else listens there.
        address = f"127.0.0.1:{dead.getsockname()[1]}"
        with (
            clotho.serve("--upstream", f"http://{address}/v1") as proxy,
            pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match=address) as raised,
        ):
            api(proxy.url, NAME, stream).ask(QUESTIONS[0])
    assert raised.value.status_code == 502
    the_failed_turn(clotho)


@each_api
@pytest.mark.parametrize("cleanly", [False, True], ids=["torn", "closed"])
def test_a_dropped_stream_raises(api: type[Conversation], cleanly: bool, llama: str, clotho: Clotho) -> None:
    """A stream that is closed cleanly, but early, raises in neither SDK unless the proxy says so."""

    class Dropping(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            with urllib.request.urlopen(llama + self.path, body) as response:
                whole = response.read()
            events = whole.split(b"\n\n")
            half = b"\n\n".join(events[: len(events) // 2]) + b"\n\n"
            sent = half if cleanly else whole[: len(half) + 20]
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
            self.wfile.write(b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(sent), sent))
            self.wfile.write(b"0\r\n\r\n" if cleanly else b"")

    prompt = "Tell me a long story about"
    with (
        running(HTTPServer(("127.0.0.1", 0), Dropping)) as dropping,
        clotho.serve("--upstream", f"http://127.0.0.1:{dropping.server_port}/v1") as proxy,
        pytest.raises((openai.APIError, anthropic.APIError)),
    ):
        api(proxy.url, NAME, stream=True, max_tokens=16).ask(prompt)
    kept = the_failed_turn(clotho)["reply"]["content"]
    whole = api(llama, NAME, stream=True, max_tokens=16).ask(prompt).content
    assert kept and kept != whole and whole.startswith(kept)


def the_failed_turn(clotho: Clotho) -> Json:
    (trajectory,) = clotho.trajectories()
    (turn,) = trajectory["turns"]
    assert turn["finish_reason"] == "error" and turn["error"] and trajectory["faults"] == ["error"]
    return turn
