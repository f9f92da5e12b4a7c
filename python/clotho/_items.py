"""From `get_next_item` to a list, which Clotho can shuffle, hold out from, and find again on a resume."""

import copy
import hashlib
import inspect
import json
from collections.abc import AsyncIterator, Iterable, Mapping, Sized
from typing import Any

from clotho._bridge import Json, plain
from clotho._environment import Environment, Row
from clotho._stacks import describe

# Drawing ends after this many repeats in a row, and as many more for each item that is known. That is
# enough to go round a cycle, and for `random.choice` to have shown nearly all that it has.
PATIENCE, PATIENCE_PER_ITEM = 1000, 5


async def outcome(returned: Any) -> Any:
    """Any of an environment's methods may be plain or `async`."""
    return await returned if inspect.isawaitable(returned) else returned


class Items:
    """Those that the binary knows by their number."""

    def __init__(self, env: Environment, file: str) -> None:
        self.env, self.file = env, file
        self.known: list[Any] = []
        self.skipped: list[str] = []
        self.is_capped = False

    async def training(self) -> list[Json]:
        if type(self.env).get_next_item is Environment.get_next_item and isinstance(self.env.items, Sized):
            return await self.listed(self.env.items)
        specs: dict[str, Json | None] = {}
        repeats = 0
        async for item in self.drawn():
            spec = await self.described(item)
            if spec["digest"] not in specs:
                if len(specs) == self.env.config.max_items:
                    self.is_capped = True
                    break
                # A generator may fill one dictionary again and again.
                specs[spec["digest"]], repeats = (
                    self.add(copy.copy(item) if type(item) is dict else item, spec),
                    0,
                )
            elif (repeats := repeats + 1) > PATIENCE + PATIENCE_PER_ITEM * len(specs):
                break
        return [spec for spec in specs.values() if spec]

    async def listed(self, items: Iterable[Any]) -> list[Json]:
        return [spec for item in items if (spec := self.add(item, await self.described(item)))]

    async def drawn(self) -> AsyncIterator[Any]:
        if type(self.env).get_next_item is Environment.get_next_item:
            for item in self.env.items or ():
                yield item
            return
        try:
            while (item := await outcome(self.env.get_next_item())) is not None:
                if inspect.isgenerator(item) or inspect.isasyncgen(item):
                    raise TypeError("get_next_item must return one item; a generator can be `self.items`")
                yield item
        except (StopIteration, StopAsyncIteration):
            pass
        except RuntimeError as error:
            # What `next` on a spent iterator becomes, inside a coroutine.
            if not isinstance(error.__cause__, StopIteration):
                raise

    async def described(self, item: Any) -> Json:
        fields = item if isinstance(item, Mapping) else {}
        spec: Json = {
            "answer": fields.get("answer"),
            "image": fields.get("image") or fields.get("docker_image"),
        }
        try:
            spec |= {"prompt": await self.prompt(item), "files": list(self.env.starting_files(item).items())}
        except Exception as error:  # noqa: BLE001 - like a bad row, it is named and skipped
            spec["flaw"] = describe(error)
        return spec | {"digest": hashlib.sha256(json.dumps(plain([item, spec])).encode()).hexdigest()}

    async def prompt(self, item: Any) -> list[Json]:
        prompt = await outcome(self.env.format_prompt(item))
        if not isinstance(prompt, str | list) or not (prompt.strip() if isinstance(prompt, str) else prompt):
            raise TypeError(f"the prompt is {prompt!r:.80}; it must be text, or a list of messages")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if (system := self.env.config.system_prompt) and messages[0]["role"] != "system":
            return [{"role": "system", "content": system}, *messages]
        return messages

    def add(self, item: Any, spec: Json) -> Json | None:
        self.known.append(item)
        origin = item.origin if isinstance(item, Row) else f"{self.file}, item {len(self.known)}"
        if "flaw" in spec:
            self.skipped.append(f"{origin}: {spec['flaw']}")
            return None
        return spec | {"number": len(self.known) - 1, "origin": origin}
