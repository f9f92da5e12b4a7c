"""Copy one field out of a support ticket, as a plain atroposlib environment.

It knows nothing of Clotho. Train on it in one command, with an interpreter that has atroposlib:

    clotho train grpo examples/atropos_tickets.py --lr 3e-4 --python PATH
"""

import json
from itertools import cycle
from pathlib import Path
from typing import Any

from atroposlib.envs.base import APIServerConfig, BaseEnv, BaseEnvConfig

TICKETS = Path(__file__).parents[1] / "crates/envs/data/tickets/train.jsonl"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def reward(answer: str, choice: Any) -> float:
    """The share of a finished reply that the answer takes up."""
    reply = choice.message.content.strip()
    return len(answer) / len(reply) if answer in reply and choice.finish_reason == "stop" else 0.0


class Tickets(BaseEnv):  # type: ignore[misc]
    name = "tickets"

    @classmethod
    def config_init(cls) -> tuple[BaseEnvConfig, list[APIServerConfig]]:
        config = BaseEnvConfig(
            tokenizer_name=MODEL,
            wandb_name=cls.name,
            use_wandb=False,
            group_size=16,
            batch_size=64,
            total_steps=60,
            max_token_length=10,
            ensure_scores_are_not_same=False,
        )
        url = "http://localhost:8001/v1"
        return config, [APIServerConfig(model_name=MODEL, base_url=url, api_key="x", server_type="sglang")]

    async def setup(self) -> None:
        self.tickets = cycle(json.loads(line) for line in TICKETS.read_text().splitlines())

    async def get_next_item(self) -> Any:
        return next(self.tickets)

    async def collect_trajectories(self, item: Any) -> tuple[dict[str, Any], list[Any]]:
        async with self.server.managed_server(tokenizer=self.tokenizer) as server:
            completion = await server.chat_completion(
                messages=[{"role": "user", "content": item["prompt"]}],
                n=self.config.group_size,
                max_tokens=self.config.max_token_length,
                temperature=1.0,
                stop=[self.tokenizer.eos_token_id],
            )
            nodes = server.get_state()["nodes"]
        group = {
            "tokens": [node.tokens for node in nodes],
            "masks": [node.masked_tokens for node in nodes],
            "inference_logprobs": [node.logprobs for node in nodes],
            "scores": [reward(item["answer"], choice) for choice in completion.choices],
        }
        return group, []

    async def evaluate(self) -> None:
        """`clotho eval tickets` scores the held-out tickets."""


if __name__ == "__main__":
    Tickets.cli()
