//! What can be said against a conversation without understanding it.

use clotho_core::{Fault, Message, Role, ToolCall, Trajectory, Turn, Verdict, split_thinking};
use serde_json::{Deserializer, Value};

use super::exhibit::shorten;
use super::{Judge, Ruling, is_unfinished};

/// Twice is a retry.
const REPEATS: usize = 3;
const LONGEST_CYCLE: usize = 4;
/// `Yes` may well be the right answer three times running.
const FEWEST_WORDS: usize = 3;
const QUOTED_BYTES: usize = 160;

pub struct Rules;

impl Rules {
    pub const NAME: &str = "rules";
}

impl Judge for Rules {
    fn judge(&mut self, trajectories: &[Trajectory]) -> Vec<Ruling> {
        trajectories.iter().map(rule).collect()
    }
}

fn rule(trajectory: &Trajectory) -> Ruling {
    let steps = Step::all(trajectory);
    let offences = Vec::from_iter(steps.iter().filter_map(|step| {
        let so_far = &steps[..step.number];
        let findings =
            Vec::from_iter([broken_reply(step), tool_error(so_far), cycle(so_far)].into_iter().flatten());
        (!findings.is_empty()).then(|| (step.turn.id, findings.join("\n")))
    }));
    if !offences.is_empty() {
        Ruling::Blamed(offences)
    } else if is_unfinished(trajectory) {
        Ruling::Unfinished
    } else if is_condemned(trajectory) {
        Ruling::Abstained
    } else {
        Ruling::Rated { verdict: Verdict::Good, note: "No rule was broken.".into() }
    }
}

/// The later of two judges prevails, and finding no fault must not undo a model's finding of one.
fn is_condemned(trajectory: &Trajectory) -> bool {
    let others =
        trajectory.ratings.iter().filter(|it| !it.rater.is_person() && it.rater.name() != Rules::NAME);
    let mut on_line = others.filter(|rating| trajectory.turns.iter().any(|turn| turn.id == rating.turn));
    on_line.next_back().is_some_and(|rating| rating.rating == Verdict::Bad)
}

/// A reply, with what its calls returned.
struct Step<'a> {
    /// From 1.
    number: usize,
    turn: &'a Turn,
    results: Vec<(&'a ToolCall, Value)>,
}

impl<'a> Step<'a> {
    fn all(Trajectory { turns, tail, .. }: &'a Trajectory) -> Vec<Self> {
        let afters = turns.iter().skip(1).map(|next| &next.input).chain([tail]);
        (1..).zip(turns).zip(afters).map(|((number, turn), after)| Self::new(number, turn, after)).collect()
    }

    fn new(number: usize, turn: &'a Turn, after: &[Message]) -> Self {
        let mut waiting = Vec::from_iter(&turn.reply.tool_calls);
        let results = after.iter().filter(|message| message.role == Role::Tool).filter_map(|result| {
            let answers = |call: &&ToolCall| result.tool_call_id.as_ref().is_none_or(|id| *id == call.id);
            Some((waiting.remove(waiting.iter().position(answers)?), read_result(&result.content)))
        });
        Self { number, turn, results: results.collect() }
    }

    fn is_answer(&self) -> bool {
        self.turn.reply.tool_calls.is_empty()
    }

    /// Polling that brings news is no repetition, so results count too.
    fn repeats(&self, other: &Self) -> bool {
        if self.is_answer() {
            let [said, before] = [self, other].map(|step| split_thinking(&step.turn.reply.content).1.trim());
            return other.is_answer() && said == before && said.split_whitespace().count() >= FEWEST_WORDS;
        }
        let same = |((a, got), (b, had)): (&(&ToolCall, Value), &(&ToolCall, Value))| {
            (&a.name, &a.arguments) == (&b.name, &b.arguments)
                && (got == had || failure(got).is_some() && failure(had).is_some())
        };
        let (ours, theirs) = (&self.results, &other.results);
        !ours.is_empty() && ours.len() == theirs.len() && ours.iter().zip(theirs).all(same)
    }
}

/// Every fault of a reply counts, whether or not it has words of its own here.
fn broken_reply(&Step { number, turn, .. }: &Step) -> Option<String> {
    let fault = Fault::of_reply(&turn.reply, &turn.outcome).next()?;
    let (rule, what) = match fault {
        Fault::Truncated => ("Truncated", "it reached the token limit"),
        Fault::Error => ("Failed reply", turn.outcome.error.as_deref().unwrap_or("the server failed")),
        Fault::Cancelled => ("Failed reply", "it was cancelled"),
        Fault::Filtered => ("Failed reply", "a content filter stopped it"),
        Fault::Empty => ("Empty reply", "it has neither text nor a call"),
        Fault::BadArguments => ("Bad call", "its arguments are not a JSON object"),
        _ => return Some(format!("Faulty reply in turn {number}: {fault}")),
    };
    Some(format!("{rule} in turn {number}: {}", shorten(what, QUOTED_BYTES)))
}

/// Whether the last step gives up. Meeting an error and getting past it is good work, so only the last
/// calls before an answer count, and among them only a tool that did not succeed once.
fn tool_error(steps: &[Step]) -> Option<String> {
    let [Step { number, results, .. }, _] = steps.last_chunk().filter(|[_, last]| last.is_answer())?;
    let worked = |name| results.iter().any(|(call, result)| call.name == name && failure(result).is_none());
    let (call, result) = results.iter().find(|(call, _)| !worked(call.name.as_str()))?;
    let error = failure(result)?;
    let (name, error) = (&call.name, shorten(&error, QUOTED_BYTES));
    Some(format!("Tool error in turn {number}: `{name}` failed, and the agent stopped there: {error}"))
}

/// Whether the last step completes a loop, or goes on with one.
fn cycle(steps: &[Step]) -> Option<String> {
    (1..=LONGEST_CYCLE).find_map(|period| {
        let goes_round =
            |run: &&[Step]| run[period..].iter().zip(*run).all(|(step, before)| step.repeats(before));
        let run = steps.windows(period * REPEATS).next_back().filter(goes_round)?;
        let name = |step: &Step| match step.turn.reply.tool_calls.first() {
            Some(call) => format!("`{}`", call.name),
            None => "the same reply".to_owned(),
        };
        let what = Vec::from_iter(run[..period].iter().map(name)).join(" then ");
        Some(format!("Loop in turns {} to {}: {what}, {REPEATS} times running", run[0].number, steps.len()))
    })
}

/// A result as the tool gave it: JSON if it starts as an object, and otherwise text. Hermes wraps what
/// comes from the web in a warning, and appends advice to a call that it has seen before.
fn read_result(content: &str) -> Value {
    let wrapped = content.strip_prefix("<untrusted_tool_result").and_then(|rest| rest.split_once("\n\n"));
    let content = wrapped.map_or(content, |(_, inside)| inside);
    match Deserializer::from_str(content).into_iter().next() {
        Some(Ok(object @ Value::Object(_))) => object,
        _ => content.split("\n\n[Tool loop ").next().unwrap_or(content).into(),
    }
}

/// What went wrong, by the definition of Hermes's batch runner. A command's exit code plays no part.
fn failure(result: &Value) -> Option<String> {
    if let Some(text) = result.as_str() {
        let is_error = text.trim_start().get(..6).is_some_and(|start| start.eq_ignore_ascii_case("error:"));
        return if text.is_empty() {
            Some("it returned nothing".into())
        } else {
            is_error.then(|| text.into())
        };
    }
    match [&result["error"], &result["content"]["error"]].into_iter().find(|error| !error.is_null()) {
        Some(error) => Some(error.as_str().map_or_else(|| error.to_string(), str::to_owned)),
        None => (result["success"] == false).then(|| "it reported no success".into()),
    }
}
