//! Progress on stderr: bars on a terminal, and plain lines in a log.

use std::fmt;
use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use clotho_app::{Event, Log, Metrics};
use console::style;
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressState, ProgressStyle};

use crate::{batch, chart, report};

const DOWNLOAD: &str = "{prefix} {bar:30.cyan} {bytes}/{total_bytes}, {bytes_per_sec}";
const COUNTED: &str = "{prefix} {bar:30.cyan} {pos}/{len}, {eta} left";
const SCORING: &str = "{prefix} {bar:30.cyan} {pos}/{len} in {elapsed} {msg}";
const UNCOUNTED: &str = "{prefix} {human_pos}, {per_sec:0}";
const TRAINING: &str = "{prefix} {bar:30.cyan} {pos}/{len}, {eta} left\n{msg}";
const GENERATING: &str = "{prefix} {bar:30.cyan} {pos}/{len}, {eta} left, {msg}";
/// In place of a bar, in a log.
const LINE_EVERY: Duration = Duration::from_secs(30);

static DIVERTED: OnceLock<Log> = OnceLock::new();

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    bar: Option<ProgressBar>,
    steps: Vec<Metrics>,
    last_line: Option<Instant>,
    /// Tokens, since this bar began.
    drawn: usize,
    /// Where the bar began, which for resumed work is not 0.
    start: u64,
}

/// Writes a line to stderr. If nobody is listening any more, the work goes on.
pub fn say(line: impl Display) {
    match DIVERTED.get() {
        Some(log) => log.line(&line.to_string()),
        None => _ = writeln!(std::io::stderr(), "{line}"),
    }
}

/// From now on, lines go to this log instead.
pub fn divert(log: Log) {
    _ = DIVERTED.set(log);
}

impl Progress {
    pub fn show(&self, event: Event<'_>) {
        let mut state = self.state();
        match event {
            Event::Notice(text) => state.say(report::printable(text)),
            Event::Counting { label, done, total } => {
                let template = if total.is_some() { COUNTED } else { UNCOUNTED };
                state.advance(label, template, done as u64, total.unwrap_or_default() as u64);
            }
            Event::Generating { done, failed, total, tokens, pace } => {
                state.advance("Generating", GENERATING, (done + failed) as u64, total as u64);
                state.bar.iter().for_each(|bar| bar.set_message(batch::progress(tokens, failed, pace)));
            }
            Event::Warning(text) => {
                state.say(format!(
                    "{} {}",
                    style("warning:").for_stderr().yellow().bold(),
                    report::printable(text)
                ));
            }
            Event::Downloading { file, done, total } => {
                state.advance(&format!("Downloading {file}"), DOWNLOAD, done, total)
            }
            Event::Opened { model, kernels, threads, memory } => {
                let threads = if threads == 1 { "1 thread".to_owned() } else { format!("{threads} threads") };
                state.clear();
                say(format!(
                    "Loaded {model}: {kernels} kernels, {threads}, up to {} of memory",
                    HumanBytes(memory)
                ));
            }
            Event::Scoring { done, total } => state.advance("Scoring", SCORING, done as u64, total as u64),
            Event::Drew(tokens) => state.drew(tokens),
            Event::Scored(score) => {
                state.clear();
                say(format!("Scored {}", report::score(score)));
            }
            Event::Training { run_id, steps, history } => {
                state.clear();
                let stop = if DIVERTED.get().is_some() { "`clotho run stop`" } else { "Ctrl-C" };
                say(format!("Run {run_id}: {steps} steps. {stop} stops it with a checkpoint."));
                state.steps = history.to_vec();
                state.advance("Training", TRAINING, history.len() as u64, steps as u64);
            }
            Event::Stepped(metrics) => state.step(metrics),
        }
    }

    /// Writes a line above the bar.
    pub fn say(&self, line: String) {
        self.state().say(line);
    }

    pub fn clear(&self) {
        self.state().clear();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Moves the bar with this label, replacing any other.
    fn advance(&mut self, label: &str, template: &str, done: u64, total: u64) {
        if self.bar.as_ref().is_none_or(|bar| bar.prefix() != label) {
            self.clear();
            let look =
                ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            let look = look.with_key("eta", move |bar: &ProgressState, out: &mut dyn fmt::Write| {
                let left = time_left(bar.elapsed(), done, bar.pos(), bar.len().unwrap_or_default());
                _ = out.write_str(&left.map_or("?".into(), |left| format!("{:#}", HumanDuration(left))));
            });
            let bar =
                ProgressBar::new(total).with_style(look).with_prefix(label.to_owned()).with_position(done);
            if bar.is_hidden() {
                say(label);
            }
            bar.tick();
            (self.bar, self.start, self.last_line, self.drawn) = (Some(bar), done, None, 0);
        }
        let Some(bar) = &self.bar else { return };
        bar.set_position(done);
        if bar.is_hidden() && self.last_line.get_or_insert_with(Instant::now).elapsed() >= LINE_EVERY {
            say(in_words(bar, self.start));
            self.last_line = Some(Instant::now());
        }
    }

    /// A batch of items is scored all at once, so until then only its tokens show any progress.
    fn drew(&mut self, tokens: usize) {
        if let Some(bar) = self.bar.clone().filter(|bar| bar.prefix() == "Scoring") {
            self.drawn += tokens;
            bar.set_message(format!("{} tokens written", self.drawn));
            self.advance("Scoring", SCORING, bar.position(), 0);
        }
    }

    fn step(&mut self, metrics: &Metrics) {
        self.steps.push(metrics.clone());
        let Some(bar) = &self.bar else { return };
        if bar.is_hidden() {
            return say(format!(
                "step {}/{}: {}",
                metrics.step,
                bar.length().unwrap_or_default(),
                report::step(metrics)
            ));
        }
        bar.set_message(format!("{}{}", chart::curve(&self.steps), report::step(metrics)));
        bar.set_position(metrics.step as u64);
    }

    fn say(&self, line: String) {
        match &self.bar {
            Some(bar) => bar.suspend(|| say(line)),
            None => say(line),
        }
    }

    fn clear(&mut self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }
}

/// At the average pace since `start`. The bar's own estimate forgets within seconds, and a step may take minutes.
fn time_left(elapsed: Duration, start: u64, done: u64, total: u64) -> Option<Duration> {
    let each = elapsed.as_secs_f64() / done.checked_sub(start).filter(|&taken| taken > 0)? as f64;
    Duration::try_from_secs_f64(each * total.saturating_sub(done) as f64).ok()
}

/// A bar as a line of a log.
fn in_words(bar: &ProgressBar, start: u64) -> String {
    let total = bar.length().filter(|total| *total > 0);
    let rest = total.map(|total| match time_left(bar.elapsed(), start, bar.position(), total) {
        None => format!("/{total}"),
        Some(left) => format!("/{total}, {} left", HumanDuration(left)),
    });
    let line = format!("{} {}{}, {}", bar.prefix(), bar.position(), rest.unwrap_or_default(), bar.message());
    line.trim_end_matches(", ").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_told_how_far_any_work_has_come() {
        let bar = ProgressBar::hidden().with_prefix("Importing").with_position(7);
        assert_eq!(in_words(&bar, 0), "Importing 7");
        bar.set_length(9);
        let line = in_words(&bar.with_message("1 failed"), 0);
        assert!(line.starts_with("Importing 7/9, ") && line.ends_with(" left, 1 failed"), "{line}");
    }

    #[test]
    fn the_time_left_follows_the_pace_since_a_resumed_run_began() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        assert_eq!(time_left(minutes(6), 10, 12, 20), Some(minutes(24)));
        assert_eq!(time_left(minutes(6), 10, 10, 20), None);
    }

    #[test]
    fn scoring_counts_tokens_until_it_has_items_to_count() {
        let progress = Progress::default();
        for event in [Event::Drew(9), Event::Scoring { done: 0, total: 300 }, Event::Drew(64), Event::Drew(6)]
        {
            progress.show(event);
        }
        assert_eq!(in_words(progress.state().bar.as_ref().unwrap(), 0), "Scoring 0/300, 70 tokens written");
    }
}
