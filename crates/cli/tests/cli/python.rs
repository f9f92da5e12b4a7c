//! Environments in Python, under whichever `python3` is on the PATH.

use super::*;
use crate::agents::{calls, runs, says, scripted};

const LEAST: &str = r#"
from clotho import Environment

class Least(Environment):
    items = [f"say {a} {b}" for a in ("one", "two", "three", "red", "blue") for b in range(10)]

    @classmethod
    def config_init(cls):
        return cls.env_config_cls(enabled_toolsets=[], worker_timeout=2), []

    async def compute_reward(self, item, result, ctx):
        print("not on stdout")
        BODY
"#;

/// Written as Hermes's guide has it.
const HERMES: &str = r#"
import time, uuid
from pydantic import Field
from atroposlib.envs.server_handling.server_manager import APIServerConfig
from environments.agent_loop import HermesAgentLoop
from environments.hermes_base_env import HermesAgentBaseEnv, HermesAgentEnvConfig
from environments.tool_context import ToolContext

class NotesConfig(HermesAgentEnvConfig):
    eval_size: int = Field(default=1, description="Held-out items")

class Notes(HermesAgentBaseEnv):
    name = "notes"
    env_config_cls = NotesConfig

    @classmethod
    def config_init(cls):
        config = NotesConfig(enabled_toolsets=["terminal"], group_size=2, total_steps=2, tokenizer_name="model")
        return config, [APIServerConfig(model_name="m", server_type="openai")]

    async def setup(self):
        self._items, self._index, self._rewards = [{"word": "one"}, {"word": "two"}], 0, []
        self._eval_items = [{"word": f"red {n}"} for n in range(self.config.eval_size)]

    async def get_next_item(self):
        self._index += 1
        return self._items[(self._index - 1) % len(self._items)]

    def format_prompt(self, item):
        return f"say {item['word']}"

    async def compute_reward(self, item, result, ctx):
        self._rewards.append(1)
        found = ctx.terminal("cat note")["output"] == "hi" and ctx.read_file("note")["content"] == "1|hi"
        return float(found and result.finished_naturally and result.turns_used == 2)

    async def evaluate(self, *args, **kwargs):
        start, (tools, names), rewards = time.time(), self._resolve_tools_for_group(), []
        for item in self._eval_items:
            task = str(uuid.uuid4())
            loop = HermesAgentLoop(server=self.server, tool_schemas=tools, valid_tool_names=names, task_id=task)
            ctx = ToolContext(task)
            try:
                result = await loop.run([{"role": "user", "content": self.format_prompt(item)}])
                rewards.append(await self.compute_reward(item, result, ctx))
            except Exception:
                rewards.append(0.0)
            ctx.cleanup()
        said = await self.server.chat_completion(messages=[{"role": "user", "content": "hi"}], n=1)
        metrics = {"eval/total": sum(rewards), "eval/ending": said.choices[0].finish_reason}
        await self.evaluate_log(metrics=metrics, samples=[{"n": 1}], start_time=start, end_time=time.time())

    async def wandb_log(self, wandb_metrics=None):
        await super().wandb_log({"scored": len(self._rewards)})

if __name__ == "__main__":
    Notes.cli()
"#;

impl Desk {
    fn with_python(&self, line: &str) -> Outcome {
        Outcome::of(self.command(line).env("PATH", std::env::var_os("PATH").unwrap()))
    }
}

#[test]
fn a_class_with_only_items_and_a_reward_is_trained_on() {
    let desk = Desk::new();
    desk.write("least.py", &LEAST.replace("BODY", "return float(result.answer.strip() == 'yes')"));
    let run = desk.with_python("train grpo least.py --config tiny.yaml --steps 30 --group-size 16").ok();
    assert!(
        run["before"]["success"].as_f64() < Some(0.5) && run["after"]["success"] == 1.0,
        "{}",
        run["after"]
    );
    assert!(!desk.path("__pycache__").exists());
}

#[test]
fn a_class_is_read_in_any_usual_encoding() {
    let (desk, code) = (Desk::new(), LEAST.replace("BODY", "return float('é' == '\\xe9')"));
    for bytes in [utf16(&code), code.chars().map(|it| it as u8).collect()] {
        fs::write(desk.path("least.py"), bytes).unwrap();
        let checked = desk.with_python("env check least.py --config tiny.yaml").ok();
        assert!(checked["score"]["reward"].as_f64() > Some(0.0), "{checked}");
    }
}

#[test]
fn the_example_in_the_docs_tells_code_that_passes_from_code_that_fails() {
    let desk = Desk::new();
    desk.run("env new mine.py").ok();
    desk.write_rows("one.jsonl", [json!({ "a": 2, "b": 3 })]);
    for (code, success) in [("def f(x): return 2 * x + 3", 1.0), ("def f(x): return x", 0.0), ("exit()", 0.0)]
    {
        let model = scripted(vec![
            calls(&[("write_file", json!({ "path": "solution.py", "content": code }))]),
            says("Done."),
        ]);
        assert_eq!(desk.score("mine.py --eval-data one.jsonl", &model).ok()["success"], success);
    }
    desk.score("mine.py --env.test_timeout soon", &scripted(vec![])).fails(2, &["test_timeout", "soon"]);
    desk.score("mine.py --env.test_timout 1", &scripted(vec![])).fails(2, &["no setting `test_timout`"]);
}

#[test]
fn a_reward_that_throws_hangs_or_returns_nan_is_an_error_with_the_users_traceback() {
    let (desk, model) = (Desk::new(), scripted(vec![says("yes")]));
    for (body, phrases) in [
        ("return 1 / 0", ["line 13, in compute_reward", "ZeroDivisionError"]),
        // On a busy machine the interpreter's own dump answers first, and it has no comma.
        ("while True: pass", ["\", line 13", "worker_timeout"]),
        ("while ctx.terminal('false'): pass", ["\", line 13", "worker_timeout"]),
        ("return float('nan')", ["line 11, in compute_reward", "it returned nan"]),
        ("__import__('os').abort()", ["line 13 in compute_reward", "Python has exited"]),
    ] {
        desk.write("bad.py", &LEAST.replace("BODY", body));
        desk.score("bad.py", &model).fails(1, &phrases);
    }
    desk.write("bad.py", "import absent_module");
    desk.score("bad.py", &model).fails(2, &["bad.py\", line 1", "absent_module"]);
}

#[test]
fn a_failed_reward_is_left_out_of_the_baseline_and_too_many_stop_the_run() {
    let desk = Desk::new();
    desk.write("some.py", &LEAST.replace("BODY", "return -1 / (len(result.answer.split()) != 1)"));
    let train = "train grpo some.py --config tiny.yaml --no-eval --truncated score";
    desk.with_python(&format!("{train} --max-unscored 0.9 --refill-rounds 0"))
        .fails(1, &["nothing to learn"]);
    let run = desk.run("run results").ok();
    assert!(series(&run, "reward/mean").iter().all(|mean| *mean == Some(-1.0)), "{run}");
    desk.with_python(&format!("{train} --max-unscored 0"))
        .fails(1, &["could not be scored", "ZeroDivisionError"]);
}

#[test]
fn a_file_for_hermes_runs_unchanged_by_us_and_by_itself() {
    let (desk, model) = (Desk::new(), scripted(vec![calls(&[runs("printf hi > note")]), says("yes")]));
    desk.write("notes.py", HERMES);
    let server = format!("--openai.base_url {}", model.url);
    let evaluated = desk.with_python(&format!("env evaluate notes.py {server} --env.eval_size 3")).ok();
    assert_eq!(evaluated["metrics"], json!({ "eval/total": 3.0, "eval/ending": "tool_calls" }));
    let refusing = crate::proxy::upstream::Upstream::start(|_, wire| {
        wire.json(401, json!({ "error": { "message": "no" } }))
    });
    desk.with_python(&format!("env evaluate notes.py --openai.base_url {}", refusing.url))
        .fails(1, &["evaluate failed"]);

    let venv = Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(desk.path("venv")).status();
    assert!(venv.unwrap().success());
    desk.run("env link --python venv/bin/python").ok();
    let mut alone = Command::new(desk.path("venv/bin/python"));
    alone.args(format!("notes.py process {server}").split(' ')).current_dir(desk.path("")).env_clear();
    assert_eq!(Outcome::of(alone.env("HOME", desk.path(""))).ok()["reward"], 1.0);
    assert_eq!(desk.lines("data/notes.jsonl").len(), 2);
    let other = Command::new(desk.path("venv/bin/python")).args(["-c", "import pydantic"]).output().unwrap();
    assert!(!other.status.success(), "other programs get no stand-ins");
}

#[test]
fn held_out_rollouts_never_reach_the_metrics_of_training() {
    let desk = Desk::new();
    desk.write(
        "notes.py",
        &HERMES.replace("return float(found", "return len(result.answer) / 99 + float(found"),
    );
    let run = desk.with_python("train grpo notes.py --config tiny.yaml --steps 1 --batch-size 4 --refill-rounds 0 --truncated score").ok();
    assert_eq!((&run["before"]["n"], series(&run, "env/scored")), (&json!(1), vec![Some(4.0)]));
}
