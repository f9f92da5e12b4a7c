"""The real `openai` client against `serve --model`, with transformers as the reference."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM

from binary import Clotho, Served
from clients import WEATHER, Chat, Completions, complete_chat, heard_in_chat, openai_client
from common import MODEL, Json
from scripted import Scripted

streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])

# The tolerances of test_parity.py, in nats.
WORST_LOGPROB, MEAN_LOGPROB = 0.4, 0.04


@pytest.fixture(scope="module")
def local(model_dir: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    with Clotho(tmp_path_factory.mktemp("local")).serve("--model", MODEL) as served:
        yield served


@pytest.fixture(scope="module")
def reference(model_dir: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(model_dir, dtype=torch.float32)


def user(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]


def chat(served: Served, stream: bool, messages: list[Json], **request: Any) -> Any:
    request = {"model": MODEL, "temperature": 0, "max_tokens": 24} | request
    return complete_chat(openai_client(served.url), stream, messages=messages, **request)


def prompt_ids(tokenizer: Any, messages: list[Json]) -> list[int]:
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


@streamed_and_not
def test_a_conversation_is_stored_as_it_was_heard(stream: bool, local: Served, tokenizer: Any) -> None:
    opening = f"Say hello{'!' if stream else '.'}"  # The two runs share a store.
    conversation = Chat(local.url, MODEL, stream)
    heard = [conversation.ask(opening), conversation.ask("What is the capital of Italy?")]
    assert "Rome" in heard[1].content and heard[0].finish_reason == "stop"
    assert heard[0].tokens[0] == len(prompt_ids(tokenizer, user(opening)))

    trajectory = local.clotho.run("show", heard[0].id)
    assert trajectory["source"] == "local"
    for reply, turn in zip(heard, trajectory["turns"], strict=True):
        reply.assert_stored_as(turn)


@streamed_and_not
def test_a_completion_goes_on_as_in_transformers(
    stream: bool, local: Served, tokenizer: Any, reference: Any
) -> None:
    prompt = "One, two, three, four,"
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    theirs = tokenizer.decode(reference.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :])
    heard = Completions(local.url, MODEL, stream, max_tokens=6).ask(prompt)
    assert (heard.content, heard.finish_reason, heard.tokens) == (theirs, "length", (ids.shape[1], 6))


@streamed_and_not
def test_logprobs_agree_with_transformers(
    stream: bool, local: Served, tokenizer: Any, reference: Any
) -> None:
    messages = user("Explain why the sky is blue.")
    (choice,) = chat(local, stream, messages, max_tokens=40, logprobs=True, top_logprobs=3).choices
    ours = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in ours).decode() == choice.message.content

    def id_of(token: Any) -> int:
        (only,) = tokenizer.encode(token.token, add_special_tokens=False)
        return only

    prompt = prompt_ids(tokenizer, messages)
    with torch.no_grad():
        logits = reference(torch.tensor([prompt + [id_of(token) for token in ours]])).logits
    theirs = logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    gaps = [abs(token.logprob - row[id_of(token)].item()) for token, row in zip(ours, theirs, strict=True)]
    print(f"\n{len(gaps)} tokens: worst gap {max(gaps):.3f}, mean {sum(gaps) / len(gaps):.3f}")
    assert len(gaps) >= 20 and max(gaps) <= WORST_LOGPROB and sum(gaps) / len(gaps) <= MEAN_LOGPROB
    for token, row in zip(ours, theirs, strict=True):
        assert token.top_logprobs[0].token == token.token
        best = row.topk(3).values.tolist()
        assert [top.logprob for top in token.top_logprobs] == pytest.approx(best, abs=WORST_LOGPROB)


def test_n_choices_differ_and_are_the_same_streamed(local: Served) -> None:
    messages = user("Invent a name for a ship.")
    plain, streamed = (chat(local, stream, messages, n=3, temperature=1, seed=7) for stream in (False, True))
    heard = [heard_in_chat(plain, choice) for choice in range(3)]
    assert heard == [heard_in_chat(streamed, choice) for choice in range(3)]
    assert len({reply.content for reply in heard}) == 3

    trajectory = local.clotho.run("show", local.clotho.run("list", "--search", "Invent ship")[0]["id"])
    stored = {turn["reply"]["content"] for turn in trajectory["turns"] + trajectory["branches"]}
    assert stored == {reply.content for reply in heard}


@streamed_and_not
def test_a_stop_sequence_ends_the_reply_even_across_tokens(stream: bool, local: Served) -> None:
    messages = user("What is the capital of France?")
    whole = heard_in_chat(chat(local, stream, messages)).content
    stop = "ance is Pa"
    heard = heard_in_chat(chat(local, stream, messages, stop=["never said", stop]))
    assert (heard.content, heard.finish_reason) == (whole[: whole.index(stop)], "stop")


@streamed_and_not
def test_a_tool_is_called_and_its_result_is_taken(stream: bool, local: Served) -> None:
    def exchange(city: str) -> list[Json]:
        function = {"name": "get_weather", "arguments": f'{{"city": "{city}"}}'}
        call = {"id": f"call_{city}", "type": "function", "function": function}
        return [
            *user(f"Weather in {city}?"),
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "Sunny"},
            {"role": "assistant", "content": "It is sunny."},
        ]

    # So small a model calls a tool only after it has been shown how.
    messages = [*exchange("Rome"), *exchange("Oslo"), *user("Weather in Paris?")]
    tools = [{"type": "function", "function": WEATHER}]
    reply = chat(local, stream, messages, tools=tools, max_tokens=48)
    call = heard_in_chat(reply)
    assert (call.calls, call.finish_reason) == ([("get_weather", {"city": "Paris"})], "tool_calls")

    messages += [reply.choices[0].message.to_dict()]
    messages += [{"role": "tool", "tool_call_id": call.call_ids[0], "content": "Rainy"}]
    after = heard_in_chat(chat(local, stream, messages, tools=tools))
    assert "rainy" in after.content.lower()
    *_, called, answered = local.clotho.run("show", after.id)["turns"]
    call.assert_stored_as(called)
    after.assert_stored_as(answered)


def test_an_oversized_max_tokens_is_clamped_and_an_oversized_prompt_refused(local: Served) -> None:
    assert heard_in_chat(chat(local, False, user("Say hi."), max_tokens=65536)).finish_reason == "stop"
    with pytest.raises(openai.BadRequestError) as raised:
        chat(local, False, user("far too long " * 3000))
    assert raised.value.code == "context_length_exceeded"


def test_a_repeated_prefix_is_read_from_the_cache_and_changes_nothing(local: Served) -> None:
    messages = [
        {"role": "system", "content": "Harbour rules: " + "ships give way to sail. " * 40},
        *user("Who gives way?"),
    ]
    first, second = (chat(local, False, messages, logprobs=True) for _ in range(2))
    cached = [reply.usage.prompt_tokens_details.cached_tokens for reply in (first, second)]
    print(f"\nof {first.usage.prompt_tokens} prompt tokens, {cached[0]} and then {cached[1]} were cached")
    assert cached[0] < 0.1 * first.usage.prompt_tokens and cached[1] > 0.8 * first.usage.prompt_tokens
    assert first.choices == second.choices


def test_requests_in_one_batch_get_what_they_get_alone(local: Served) -> None:
    def ask(animal: str) -> Any:
        return chat(local, False, user(f"Describe a {animal}."), logprobs=True).choices

    animals = ["cat", "grey heron", "whale", "bee in winter"]
    with ThreadPoolExecutor(len(animals)) as pool:
        assert list(pool.map(ask, animals)) == list(map(ask, animals))


def test_with_both_flags_the_name_picks_the_route(
    model_dir: Path, clotho: Clotho, upstream: Scripted
) -> None:
    upstream.say("From upstream.")
    with clotho.serve("--model", MODEL, "--upstream", upstream.url) as both:
        assert {MODEL, "scripted"} <= {model.id for model in openai_client(both.url).models.list()}
        assert "Paris" in Chat(both.url, MODEL, stream=True).ask("What is the capital of France?").content
        assert Chat(both.url, "scripted", stream=True).ask("Who is there?").content == "From upstream."
    assert [request["model"] for request in upstream.requests] == ["scripted"]
    assert [trajectory["source"] for trajectory in clotho.trajectories()] == ["proxy", "local"]
