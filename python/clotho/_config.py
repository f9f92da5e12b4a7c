"""An environment's settings, by the names that Hermes and Atropos use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clotho._fields import Field, Model
else:
    try:
        # Only pydantic 2 has the last of these.
        from pydantic import BaseModel, Field, TypeAdapter  # noqa: F401
    except ImportError:
        from clotho._fields import Field, Model
    else:

        class Model(BaseModel, extra="allow", coerce_numbers_to_str=True, protected_namespaces=()):
            pass


__all__ = ["APIServerConfig", "Config", "Field"]


class Config(Model):
    """Subclass it to add typed fields. Any other setting of the tools or the sandbox may be given too."""

    # Items
    dataset_name: str | None = None
    dataset_split: str = "train"
    prompt_field: str = "prompt"
    system_prompt: str | None = None
    max_items: int = Field(10_000, ge=1)

    # The agent
    enabled_toolsets: list[str] | None = None
    disabled_toolsets: list[str] | None = None
    distribution: str | None = None
    max_agent_turns: int = Field(30, ge=1)
    agent_temperature: float = Field(1.0, ge=0)
    max_token_length: int = Field(2048, ge=1)
    tool_call_parser: str = "hermes"
    terminal_backend: str = "local"
    terminal_timeout: int = Field(120, ge=1)
    terminal_lifetime: int = 3600
    default_result_size_chars: int = 100_000
    turn_budget_chars: int = 200_000
    preview_size_chars: int = 1500
    tool_result_overrides: dict[str, int] | None = None

    # The job
    group_size: int = Field(4, ge=1)
    batch_size: int = -1
    total_steps: int = 1000
    worker_timeout: float = Field(600, gt=0)
    max_num_workers: int = -1
    max_eval_workers: int = 16
    tokenizer_name: str | None = None
    extra_body: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    data_path_to_save_groups: str | None = None
    data_dir_to_save_evals: str | None = None
    include_messages: bool = True
    ensure_scores_are_not_same: bool = False

    # Hermes's files set and read these. They change nothing here.
    custom_thinking_prompt: str | None = None
    eval_handling: Any = "STOP_TRAIN"
    eval_limit_ratio: float = 0.5
    inference_weight: float = 1.0
    max_batches_offpolicy: int = 3
    max_num_workers_per_node: int = 8
    max_reasoning_tokens: int | None = None
    min_batch_allocation: float | None = None
    min_items_sent_before_logging: int = 2
    num_rollouts_per_group_for_logging: int = 1
    num_rollouts_to_keep: int = 32
    rollout_server_url: str = "http://localhost:8000"
    steps_per_eval: int = 100
    thinking_mode: bool = False
    tool_pool_size: int = 128
    use_wandb: bool = True
    wandb_name: str | None = None

    def build_budget_config(self) -> None:
        """Hermes's files hand this to the loop, which here reads the budgets itself."""


class APIServerConfig(Model):
    """An OpenAI-style endpoint, for `env process` and `env evaluate`."""

    base_url: str | None = None
    model_name: str = "default"
    api_key: str | None = None
    timeout: float = 1200
    tokenizer_name: str = "none"
    num_max_requests_at_once: int | None = None
    num_requests_for_eval: int | None = None
