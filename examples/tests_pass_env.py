"""The model writes a function, and is rewarded if the tests pass."""

from clotho import AgentResult, Config, Environment, Field, ToolContext


class TestsPassConfig(Config):
    enabled_toolsets: list[str] | None = Field(["terminal", "write_file"])
    max_agent_turns: int = 4
    test_timeout: int = 10


class TestsPass(Environment):
    name = "tests-pass"
    env_config_cls = TestsPassConfig
    config: TestsPassConfig

    async def setup(self) -> None:
        self.items = [{"a": a, "b": b} for a in range(2, 10) for b in range(1, 10)]

    def format_prompt(self, item: dict[str, int]) -> str:
        return f"Write solution.py, with a function f(x) that returns {item['a']} * x + {item['b']}."

    async def compute_reward(self, item: dict[str, int], result: AgentResult, ctx: ToolContext) -> float:
        expected = [item["a"] * x + item["b"] for x in range(5)]
        ctx.lay_checks({"check.py": "from solution import f\nprint([f(x) for x in range(5)])\n"})
        ran = ctx.terminal("python3 check.py", timeout=self.config.test_timeout)
        return float(ran["exit_code"] == 0 and ran["output"].strip().endswith(str(expected)))


# After `clotho env link`, Python runs this file too. A reward for the reply alone reads `result.answer`.
if __name__ == "__main__":
    TestsPass.cli()
