//! Trajectories as rows of training data. Every row of a format has the same columns.
//!
//! A loader takes the types of JSONL from its first rows, and learns nothing from a null or an empty
//! list. So what is said about a conversation is always text or a boolean.

mod arrow;
mod card;
mod lines;
mod parquet;
mod recipe;
mod schema;
mod writer;

use std::str::FromStr;

use clotho_core::{Fault, Message, Tools, Trajectory, Turn, TurnId, Verdict, openai};
use serde::Serialize;
use serde_json::{Value, json};

use crate::examples::{self, Labelled, Pair, Unfit};
use crate::sharegpt;
pub use card::Card;
pub use lines::{Novel, SNIFFED_BYTES};
pub use recipe::{Recipe, Trainer};
pub use writer::{FileFormat, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    ShareGpt,
    OpenAi,
    Sft,
    Dpo,
    Kto,
}

impl Format {
    /// With `only` good, a conversation is cut to what was rated so. KTO rows keep to `only`, whichever
    /// it is. Rows are made one by one, as each turn of a long conversation repeats all before it.
    pub fn rows(
        self,
        trajectory: &Trajectory,
        only: Option<Verdict>,
    ) -> Box<dyn Iterator<Item = Result<Value, Unfit>> + '_> {
        let list = |reply: &Message| json!([openai::write_message(reply)]);
        match self {
            Self::ShareGpt | Self::OpenAi if only == Some(Verdict::Good) => {
                let cuts = examples::good_turns(trajectory, self == Self::OpenAi).into_iter();
                Box::new(cuts.map(move |turns| Ok(self.conversation(trajectory, Some(turns?)))))
            }
            Self::ShareGpt | Self::OpenAi => {
                Box::new(std::iter::once(Ok(self.conversation(trajectory, None))))
            }
            Self::Sft => {
                let only_good = only == Some(Verdict::Good);
                let has_lessons = !only_good || Self::OpenAi.selects(trajectory, only, None);
                let own = lessons(trajectory, only_good).into_iter().filter(move |_| has_lessons);
                let own = own.map(|turn| turn.map(|turn| (turn, examples::target(turn, Verdict::Good))));
                let corrected = examples::corrections(trajectory);
                let corrected = corrected.map(|(turn, reply)| Ok((turn, examples::unredacted(reply))));
                Box::new(own.chain(corrected).map(move |lesson| {
                    let (turn, reply) = lesson?;
                    Ok(prompted(trajectory, turn.id, [("completion", list(&reply?))]))
                }))
            }
            Self::Dpo => Box::new(examples::pairs(trajectory).into_iter().map(move |pair| {
                let Pair { turn, chosen, rejected } = pair?;
                Ok(prompted(trajectory, turn, [("chosen", list(&chosen)), ("rejected", list(&rejected))]))
            })),
            Self::Kto => {
                let mut labelled = examples::labelled(trajectory);
                labelled.retain(|it| it.as_ref().ok().zip(only).is_none_or(|(it, only)| it.label == only));
                Box::new(labelled.into_iter().map(move |example| {
                    let Labelled { turn, reply, label } = example?;
                    let label = json!(label == Verdict::Good);
                    Ok(prompted(trajectory, turn, [("completion", list(&reply)), ("label", label)]))
                }))
            }
        }
    }

    /// Whether some reply that this format holds stands so rated, and was so judged whoever overruled it.
    pub fn selects(self, trajectory: &Trajectory, rating: Option<Verdict>, judge: Option<Verdict>) -> bool {
        if rating.or(judge).is_none() {
            return true;
        }
        let judged = judge.map(|_| {
            let mut judged = trajectory.clone();
            judged.ratings.retain(|rating| !rating.rater.is_person());
            judged
        });
        let (standing, judged) = (trajectory.standing(), judged.as_ref().map(Trajectory::standing));
        let fits = |turn: &Turn| {
            rating.is_none_or(|wanted| standing.get(&turn.id).is_some_and(|it| it.rating == wanted))
                && judged.as_ref().is_none_or(|judged| judged.get(&turn.id).map(|it| it.rating) == judge)
        };
        let wants_corrections = (rating, judge) == (Some(Verdict::Good), None);
        let is_corrected = || wants_corrections && examples::corrections(trajectory).next().is_some();
        match self {
            Self::ShareGpt | Self::OpenAi => trajectory.turns.iter().any(fits),
            Self::Sft => trajectory.turns.iter().any(fits) || is_corrected(),
            Self::Dpo | Self::Kto => trajectory.every_turn().any(fits) || is_corrected(),
        }
    }

    /// The whole of it, or else its `good` turns.
    fn conversation(self, trajectory: &Trajectory, good: Option<&[Turn]>) -> Value {
        let (summary, mut faults) = (&trajectory.summary, trajectory.summary.faults.clone());
        let (turns, only_good) = (good.unwrap_or(&trajectory.turns), good.is_some());
        let (messages, tools) = match good.and_then(<[Turn]>::last) {
            Some(last) => (
                [trajectory.context(last.id), vec![last.reply.clone()]].concat(),
                trajectory.tools_at(last.id),
            ),
            None => (trajectory.messages(), trajectory.tools.as_ref()),
        };
        if only_good {
            // A call that the cut parts from its result is no fault of the conversation.
            let remaining = Trajectory::faults_of(turns, &[]);
            faults.retain(|fault| remaining.contains(fault));
        }
        let mut row = if self == Self::ShareGpt {
            let calls = messages.iter().flat_map(|message| &message.tool_calls);
            json!({
                "conversations": sharegpt::write(&messages, tools),
                sharegpt::CALL_IDS: Value::from_iter(calls.map(|call| call.id.as_str())).to_string(),
            })
        } else {
            json!({ "messages": weighted(trajectory, turns, &messages, only_good), "tools": schemas(tools) })
        };
        row["id"] = json!(summary.id);
        // Arrow would take whole seconds for a type of their own, and then refuse a fraction.
        row["timestamp"] = json!(format!("{:.3}", summary.started));
        row["model"] = json!(summary.model.as_deref().unwrap_or_default());
        row["source"] = json!(summary.source);
        row["tags"] = json!(summary.tags.join(","));
        let rated = if only_good { Some(Verdict::Good) } else { summary.rating };
        row["rated"] = json!(rated.map_or("unrated".into(), |verdict| verdict.to_string()));
        row["faults"] = json!(Vec::from_iter(faults.iter().map(Fault::to_string)).join(","));
        row["completed"] = json!(!faults.iter().any(cuts_short));
        row["redacted"] = json!(messages.iter().any(examples::is_redacted));
        row
    }
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "sharegpt" => Ok(Self::ShareGpt),
            "openai" => Ok(Self::OpenAi),
            "sft" => Ok(Self::Sft),
            "dpo" => Ok(Self::Dpo),
            "kto" => Ok(Self::Kto),
            _ => Err("expected sharegpt, openai, sft, dpo or kto"),
        }
    }
}

/// OpenAI's `weight: 0` marks a reply that is context, and not to be learnt.
fn weighted(trajectory: &Trajectory, turns: &[Turn], messages: &[Message], only_good: bool) -> Vec<Value> {
    let is_wanted = wanted(trajectory, only_good);
    let is_target = |turn: &Turn| is_wanted(turn) && examples::target(turn, Verdict::Good).is_ok();
    let mut written = Vec::from_iter(messages.iter().map(openai::write_message));
    let replies = written.iter_mut().filter(|message| message["role"] == "assistant");
    for (reply, _) in replies.zip(turns).filter(|(_, turn)| !is_target(turn)) {
        reply["weight"] = json!(0);
    }
    written
}

/// The turns that an OpenAI row would teach, if their replies are fit.
fn lessons(trajectory: &Trajectory, only_good: bool) -> Vec<Result<&Turn, Unfit>> {
    let cuts =
        if only_good { examples::good_turns(trajectory, true) } else { vec![Ok(&trajectory.turns[..])] };
    let is_wanted = wanted(trajectory, only_good);
    let each = |cut| match cut {
        Ok(turns) => <[Turn]>::iter(turns).filter(|turn| is_wanted(turn)).map(Ok).collect(),
        Err(unfit) => vec![Err(unfit)],
    };
    cuts.into_iter().flat_map(each).collect()
}

/// Whether a turn is rated good, or else is unrated and `only_good` is off.
fn wanted(trajectory: &Trajectory, only_good: bool) -> impl Fn(&Turn) -> bool {
    let standing = trajectory.standing();
    move |turn| standing.get(&turn.id).map_or(!only_good, |rating| rating.rating == Verdict::Good)
}

/// A row in TRL's conversational form.
fn prompted<const N: usize>(trajectory: &Trajectory, turn: TurnId, columns: [(&str, Value); N]) -> Value {
    let mut row =
        json!({ "prompt": Vec::from_iter(trajectory.context(turn).iter().map(openai::write_message)) });
    for (name, value) in columns {
        row[name] = value;
    }
    row["tools"] = schemas(trajectory.tools_at(turn));
    row["id"] = json!(trajectory.summary.id);
    row
}

fn schemas(tools: Option<&Tools>) -> Value {
    tools.into_iter().flat_map(Tools::schemas).collect()
}

/// A model can recover from a bad call, and still finish.
fn cuts_short(fault: &Fault) -> bool {
    !matches!(fault, Fault::BadArguments | Fault::OrphanResult)
}
