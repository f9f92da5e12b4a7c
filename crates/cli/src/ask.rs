//! `clotho ask`.

use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use clap::Args;
use clotho_app::toolkit::Toolkit;
use clotho_app::{App, AppError, Interrupt, Remote};
use serde::Serialize;
use serde_json::json;

use crate::args::{finite, flags};
use crate::report::printable;
use crate::{Output, output, progress};

/// Have a model run the training for you, with the tools of `clotho mcp`
#[derive(Args, Serialize)]
#[command(after_help = "Example:\n  clotho ask \"Train on GSM8K and tell me if it helped\" \\\n    \
        --model qwen3 --base-url http://localhost:11434/v1")]
pub struct Ask {
    /// What to do. Without it, tasks are read a line at a time
    #[serde(skip)]
    task: Option<String>,
    /// The model that uses the tools, which is not the one that is trained
    #[arg(long)]
    model: String,
    /// An OpenAI-style endpoint, at which --model names a model
    #[arg(long, value_name = "URL")]
    #[serde(skip)]
    base_url: Option<String>,
    /// The variable that holds its key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "NAME", requires = "base_url")]
    #[serde(skip)]
    key_env: Option<String>,
    /// The longest reply, in tokens [default: 4096]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Sample at this temperature [default: 0, greedy]
    #[arg(long, value_name = "T", value_parser = finite)]
    #[serde(rename = "eval_temperature")]
    temperature: Option<f64>,
    /// The most turns for one task
    #[arg(long, visible_alias = "max-iterations", value_name = "N", default_value = "200")]
    #[serde(skip)]
    max_turns: NonZero<usize>,
    /// Go on reading tasks after the first
    #[arg(long)]
    #[serde(skip)]
    interactive: bool,
    /// Start runs without asking
    #[arg(long, short)]
    #[serde(skip)]
    yes: bool,
}

/// Lines are read on a thread of their own, so that Ctrl-C need not wait for one.
struct Keyboard(Mutex<mpsc::Receiver<String>>, Interrupt);

impl Ask {
    pub fn run(self, app: &Arc<App>, as_json: bool) -> Result<Output, AppError> {
        let (keyboard, yes) = (Arc::new(Keyboard::open(app.interrupt().clone())), self.yes);
        let asked = Arc::clone(&keyboard);
        let confirm = move |what: &str| {
            let agrees = |answer: String| ["y", "yes"].contains(&answer.to_lowercase().as_str());
            yes || asked.line(&format!("{}? [y/N]", printable(what))).is_some_and(agrees)
        };
        let (model, key_env) = (self.model.clone(), self.key_env.clone());
        let remote =
            self.base_url.clone().map(|base_url| Remote { base_url, model, key_env, ..Remote::default() });
        let toolkit = Toolkit::new(app, Duration::MAX, Box::new(confirm));
        let mut conversation = toolkit.converse(remote, self.max_turns.get(), &flags(&self))?;
        if let Some(task) = self.task.as_ref().filter(|_| !self.interactive) {
            return Ok(output(&conversation.say(task)?, |it| format!("{}\n", printable(&it.answer))));
        }
        let typed =
            std::iter::from_fn(|| keyboard.line("What next? Ctrl-D ends.")).filter(|line| !line.is_empty());
        let mut answers = Vec::new();
        for task in
            self.task.into_iter().chain(typed.take_while(|line| !["exit", "quit"].contains(&line.as_str())))
        {
            let answered = conversation.say(&task)?;
            if !as_json {
                crate::print(&format!("{}\n", printable(&answered.answer)));
            }
            answers.push(answered);
        }
        Ok(Output { json: json!({ "answers": answers }), text: String::new(), status: 0 })
    }
}

impl Keyboard {
    fn open(interrupt: Interrupt) -> Self {
        let (typed, lines) = mpsc::channel();
        std::thread::spawn(move || {
            std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| typed.send(line))
        });
        Self(lines.into(), interrupt)
    }

    fn line(&self, prompt: &str) -> Option<String> {
        progress::say(prompt);
        let lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match lines.recv_timeout(Duration::from_millis(100)) {
                Err(mpsc::RecvTimeoutError::Timeout) if !self.1.is_raised() => {}
                line => return line.ok().map(|line| line.trim().to_owned()),
            }
        }
    }
}
