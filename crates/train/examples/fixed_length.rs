//! Our side of the benchmark's `step` workload: the real training loop on 2 questions a step, with
//! 16 replies of exactly 128 tokens each, under a reward that differs within every group.
//!
//! Usage: `fixed_length MODEL_DIR QUESTIONS.jsonl [STEPS]`

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use clotho_chat::Chat;
use clotho_core::{Adam, Backend, Interrupt, Message, Role};
use clotho_engine::{Adapter, BaseModel, Config, Cpu, KernelPath, Local, Model};
use clotho_envs::{Environment, Episode, Grade, Item, Limits, RewardError, Workspace};
use clotho_train::{
    Grpo, GrpoSettings, Journal, Metrics, PolicyLoss, Progress, Schedule, TrainError, Truncated, train,
};
use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [dir, questions, rest @ ..] = args.as_slice() else {
        return Err("usage: fixed_length MODEL_DIR QUESTIONS.jsonl [STEPS]".into());
    };
    let (dir, steps) = (Path::new(dir), rest.first().map_or(Ok(4), |steps| steps.parse())?);
    let item = |line: &str| -> Result<Item, Box<dyn Error>> {
        let row: Value = serde_json::from_str(line)?;
        let question = row["question"].as_str().ok_or("a row has no `question`")?;
        Ok(Item::new(vec![Message::new(Role::User, question)], "", questions))
    };
    let env = Wordy(std::fs::read_to_string(questions)?.lines().map(item).collect::<Result<_, _>>()?);

    let (cpu, config) =
        (Cpu::new(KernelPath::best(), std::thread::available_parallelism()?), Config::load(dir)?);
    let (adapter, model) = (Adapter::new(&config, 32, 32.0, 0), Model::load(dir, config, &cpu)?);
    let mut backend = Local::new(cpu, model, BaseModel::default(), Some(adapter));
    let settings = GrpoSettings {
        seed: 0,
        groups: 2,
        group_size: 16,
        limits: Limits::new(128, 1.0),
        loss: PolicyLoss::default(),
        truncated: Truncated::Score,
        refill_rounds: 0,
        keep_equal_groups: true,
        shuffle: false,
        max_unscored: 0.0,
    };
    let schedule = Schedule {
        steps,
        adam: Adam::new(3e-4),
        patience: steps,
        checkpoint_steps: steps,
        checkpoint_time: Duration::MAX,
        interrupt: Interrupt::default(),
    };
    let (chat, mut clock) = (Chat::load(dir)?.without_stop_tokens(), Clock::default());
    train(
        &mut backend,
        &Grpo { env: &env, chat: &chat, settings },
        &schedule,
        Progress::default(),
        &mut clock,
    )?;
    println!("{}", json!({ "seconds": clock.seconds, "tokens": clock.tokens }));
    Ok(())
}

struct Wordy(Vec<Item>);

impl Environment for Wordy {
    fn name(&self) -> &str {
        "wordy"
    }

    fn training(&self) -> &[Item] {
        &self.0
    }

    fn held_out(&self) -> &[Item] {
        &[]
    }

    fn reward(&self, _: &Item, episode: &Episode, _: &Workspace<'_>) -> Result<Grade, RewardError> {
        Ok((episode.text().chars().count() as f32 / 1000.0).into())
    }
}

#[derive(Default)]
struct Clock {
    seconds: Vec<f64>,
    tokens: usize,
}

impl Journal for Clock {
    fn record(&mut self, metrics: &Metrics) -> Result<(), TrainError> {
        self.seconds.push(metrics.seconds);
        self.tokens += metrics.trained_tokens;
        Ok(())
    }

    /// The peer saves nothing either.
    fn checkpoint(&mut self, _: &dyn Backend, _: &Progress) -> Result<(), TrainError> {
        Ok(())
    }
}
