//! Results as text for people.

use clotho_app::{Check, Evaluation, Example, Finding, Metrics, RunDetail, RunInfo, Score, Status, Trained};
use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use crate::chart;

pub fn trained(Trained { detail, examples_before, examples_after }: &Trained) -> String {
    let shown = examples_after.iter().enumerate().map(|(index, after)| {
        example(
            after,
            examples_before.get(index).map(|before| ("before", before)).into_iter().chain([("after", after)]),
        )
    });
    String::from_iter(shown) + &results(detail)
}

pub fn evaluation(evaluation: &Evaluation) -> String {
    let shown = evaluation.examples.iter().map(|shown| example(shown, [("reply", shown)].into_iter()));
    let details =
        evaluation.score.details.iter().map(|(name, mean)| format!("  {} {mean:.2}\n", printable(name)));
    format!("{}{}\n{}", String::from_iter(shown), score(&evaluation.score), String::from_iter(details))
}

pub fn results(RunDetail { run, metrics, .. }: &RunDetail) -> String {
    let curve = chart::curve(metrics);
    let pace = run
        .step_s
        .map(|step_s| format!("{:.0} s, {step_s:.2} s a step, {} MB at most", run.train_s, run.peak_mb));
    let facts = fields([
        ("run", Some(format!("{} ({})", run.run_id, standing(run)))),
        ("training", pace),
        ("before", run.before.as_ref().map(score)),
        ("after", run.after.as_ref().map(score)),
        ("adapter", run.adapter_path.as_ref().map(|path| path.display().to_string())),
        ("error", run.error.as_deref().map(printable)),
    ]);
    if metrics.is_empty() { facts } else { format!("{curve}\n{facts}") }
}

pub fn status(RunDetail { run, metrics, .. }: &RunDetail) -> String {
    let can_resume = matches!(run.status, Status::Interrupted | Status::Crashed);
    fields([
        ("run", Some(format!("{} ({})", run.run_id, standing(run)))),
        ("model", Some(run.model.clone())),
        ("latest", metrics.last().map(step)),
        ("left", run.seconds_left().map(|seconds| format!("about {seconds:.0} s"))),
        ("adapter", run.adapter.clone()),
        ("error", run.error.as_deref().map(printable)),
        ("next", can_resume.then(|| format!("clotho run resume {}", run.run_id))),
    ])
}

pub fn runs(runs: &[RunInfo]) -> String {
    if runs.is_empty() {
        return "No runs yet. Make one with `clotho train grpo tickets`.\n".into();
    }
    let row = |run: &RunInfo| {
        let step = format!("{}/{}", run.step, run.planned_steps);
        [
            run.run_id.clone(),
            run.status.to_string(),
            step,
            gain(&run.before, &run.after),
            run.adapter.clone().unwrap_or_default(),
        ]
    };
    table(["run", "status", "step", "success", "adapter"], runs.iter().map(row))
}

pub fn checks(checks: &[Check]) -> String {
    let line = |check: &Check| {
        let mark = match check.status {
            Finding::Ok => style("✓").green(),
            Finding::Warning => style("!").yellow(),
            Finding::Failed => style("✗").red(),
        };
        let cure = check.cure.map(|cure| format!("{:13}{cure}\n", "")).unwrap_or_default();
        format!("{mark} {:10} {}\n{cure}", check.name, printable(&check.detail))
    };
    checks.iter().map(line).collect()
}

pub fn score(score: &Score) -> String {
    if let Some(accuracies) = accuracies(score) {
        return accuracies;
    }
    let Score { n, reward, success, low, high, truncated, unscored, nll, .. } = *score;
    let [success, low, high] = [success, low, high].map(|share| share * 100.0);
    let mut text = format!(
        "{success:.1}% success (95%: {low:.1} to {high:.1}), reward {reward:.2}, on {}",
        count(n, "item")
    );
    for (count, what) in [(truncated, "cut off"), (unscored, "more could not be scored")] {
        if count > 0 {
            text += &format!(", {count} {what}");
        }
    }
    text + &nll.map(|nll| format!("; the good replies cost {nll:.2} nats a token")).unwrap_or_default()
}

/// The score of a reward model.
fn accuracies(Score { details, .. }: &Score) -> Option<String> {
    let accuracy = |kind| {
        let [n, share, low, high] =
            ["n", "accuracy", "low", "high"].map(|it| details.get(&format!("{kind}/{it}")));
        let [share, low, high] = [share?, low?, high?].map(|share| share * 100.0);
        Some(format!("{share:.1}% of {} {kind} (95%: {low:.1} to {high:.1})", n?))
    };
    let all = ["pairs", "labels", "decoys"].into_iter().filter_map(accuracy);
    all.reduce(|all, next| format!("{all}, {next}")).map(|all| format!("right on {all}"))
}

pub fn step(metrics: &Metrics) -> String {
    let pace = metrics.tokens_per_second;
    if let (Some(loss), Some(epoch)) = (metrics.loss, metrics.epoch) {
        let ranked = metrics.accuracy.map(|share| format!("{:.0}% ranked right, ", share * 100.0));
        return format!("loss {loss:.3}, {}epoch {epoch:.2}, {pace:.0} tokens/s", ranked.unwrap_or_default());
    }
    let reward = metrics.reward.map_or("none".to_owned(), |reward| format!("{reward:.2}"));
    let [truncated, dropped] =
        [metrics.truncated, metrics.dropped].map(|share| share.unwrap_or_default() * 100.0);
    if let Some((kl, clipped)) = metrics.kl.zip(metrics.clipped.map(|share| share * 100.0)) {
        return format!(
            "reward {reward}, {truncated:.0}% cut off, KL {kl:.2}, {clipped:.0}% clipped, {pace:.0} tokens/s"
        );
    }
    format!("reward {reward}, {truncated:.0}% cut off, {dropped:.0}% of groups dropped, {pace:.0} tokens/s")
}

/// Text from a file or a model must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// `1 row`, `2 rows`, `2 trajectories`.
pub fn count(n: usize, noun: &str) -> String {
    match (n, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{n} {stem}ies"),
        (_, None) => format!("{n} {noun}s"),
    }
}

pub fn one_line(text: &str, width: usize) -> String {
    truncate_str(&printable(&Vec::from_iter(text.split_whitespace()).join(" ")), width, "…").into_owned()
}

fn example<'a>(item: &Example, replies: impl Iterator<Item = (&'a str, &'a Example)>) -> String {
    let replies = replies.map(|(label, example)| {
        let mark = if example.success { style("✓").green() } else { style("✗").red() };
        format!("  {label:6} {mark} {}\n", one_line(&example.reply, 100))
    });
    format!("{}\n{}\n", style(one_line(&item.prompt, 300)).dim(), String::from_iter(replies))
}

fn standing(run: &RunInfo) -> String {
    let mastered = if run.mastered { ", having mastered the task" } else { "" };
    format!("{} at step {} of {}{mastered}", run.status, run.step, run.planned_steps)
}

pub fn gain(before: &Option<Score>, after: &Option<Score>) -> String {
    Vec::from_iter(
        [before, after].into_iter().flatten().map(|score| format!("{:.0}%", score.success * 100.0)),
    )
    .join(" → ")
}

/// Lines of a name and a value, leaving out those without one.
pub fn fields<const N: usize>(fields: [(&str, Option<String>); N]) -> String {
    let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    let line =
        |(name, value): (&str, Option<String>)| Some(format!("{:width$}  {}\n", style(name).bold(), value?));
    fields.into_iter().filter_map(line).collect()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter([header.map(|name| style(name).bold().to_string())].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|col| rows.iter().fold(0, |most, row| measure_text_width(&row[col]).max(most)));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        format!("{}\n", Vec::from_iter(cells).join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
