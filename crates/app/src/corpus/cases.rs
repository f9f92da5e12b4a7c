//! Replies with their contexts and verdicts, from the store or from a file.

use std::path::Path;

use clotho_core::{
    BackendError, Entry, Finish, Message, Role, StopReason, Tools, Trajectory, TrajectoryId, Transcript,
    Turn, TurnId, Verdict,
};
use clotho_datasets::Transcripts;
use clotho_datasets::examples::{self, Labelled, Pair, Unfit};
use clotho_envs::PromptKey;
use clotho_train::Objective;
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Skips;
use crate::delivering::unreadable;
use crate::{App, Event, Filter, Result};

/// A context with a good reply, a bad one, or both as a pair.
#[derive(Clone)]
pub(super) struct Case {
    /// Where to find it, such as `data.jsonl:12`.
    pub origin: String,
    pub context: Vec<Message>,
    pub tools: Option<Tools>,
    pub good: Option<Said>,
    pub bad: Option<Said>,
}

#[derive(Clone)]
pub(super) struct Said {
    pub message: Message,
    pub stop: StopReason,
    pub trajectory: Option<TrajectoryId>,
    pub rating: Option<i64>,
    pub is_correction: bool,
}

#[derive(Default)]
pub(super) struct Cases {
    pub all: Vec<Case>,
    /// Trajectories or rows, and those of them that say nothing that the method could use.
    pub read: usize,
    pub unrated: usize,
    pub as_of: Option<Timestamp>,
}

impl Case {
    pub fn replies(&self) -> impl Iterator<Item = &Said> {
        self.good.iter().chain(&self.bad)
    }

    pub fn key(&self) -> PromptKey {
        task_key(&self.context)
    }

    /// A file's system prompt counts here, so that `eval` holds out the same rows of it.
    pub fn is_held_out(&self) -> bool {
        let is_stored = self.replies().any(|reply| reply.trajectory.is_some());
        if is_stored { self.key() } else { PromptKey::of(asked(&self.context)) }.is_held_out()
    }

    /// Of the context and the tools, exactly.
    pub fn digest(&self) -> [u8; 32] {
        Sha256::digest(json!([self.context, self.tools.as_ref().map(|tools| tools.json())]).to_string())
            .into()
    }
}

/// Of what the user asked, so that the steps of one task share it. Agents put the date in their system
/// prompts, so those are left out.
pub(crate) fn task_key(context: &[Message]) -> PromptKey {
    let asked = asked(context);
    PromptKey::of(&asked[asked.iter().take_while(|message| message.role == Role::System).count()..])
}

fn asked(context: &[Message]) -> &[Message] {
    let last = context.iter().rposition(|message| message.role == Role::User);
    &context[..last.map_or(context.len(), |last| last + 1)]
}

impl Cases {
    pub fn of_store(
        app: &App,
        objective: Objective,
        as_of: Option<Timestamp>,
        skips: &mut Skips,
    ) -> Result<Self> {
        let mut cases = Self::default();
        let Some(mut archive) = app.existing_archive()? else { return Ok(cases) };
        archive.each(&Filter::default(), |mut trajectory| {
            trajectory.ratings.retain(|rating| as_of.is_none_or(|as_of| rating.at <= as_of));
            trajectory.preferences.retain(|preference| as_of.is_none_or(|as_of| preference.at <= as_of));
            let times = trajectory.ratings.iter().map(|it| it.at);
            cases.as_of = cases.as_of.max(times.chain(trajectory.preferences.iter().map(|it| it.at)).max());
            let origin = format!("trajectory {}", trajectory.summary.id);
            cases.add(app, &origin, stored(&trajectory, objective), skips)
        })?;
        Ok(cases)
    }

    /// Rows are read and redacted as `import` would, and are not stored.
    pub fn of_file(app: &App, path: &Path, objective: Objective, skips: &mut Skips) -> Result<Self> {
        let (mut cases, redactor) = (Self::default(), app.redactor()?);
        let mut transcripts = Transcripts::open(path).map_err(unreadable)?;
        while let Some(read) = transcripts.next() {
            match read.map_err(unreadable)? {
                Ok(mut transcript) => {
                    redactor.transcript(&mut transcript);
                    let place = transcripts.place().map(ToString::to_string);
                    let origin = transcript.origin.clone().or(place).unwrap_or_default();
                    cases.add(app, &origin, filed(&transcript, &origin, objective), skips)?;
                }
                Err(bad) => skips.add("unreadable", bad.to_string()),
            }
        }
        Ok(cases)
    }

    fn add(
        &mut self,
        app: &App,
        origin: &str,
        found: Vec<Result<Case, Unfit>>,
        skips: &mut Skips,
    ) -> Result<()> {
        if app.interrupt.is_raised() {
            return Err(BackendError::Interrupted.into());
        }
        self.read += 1;
        self.unrated += usize::from(found.is_empty());
        app.tell(Event::Counting { label: "Reading", done: self.read, total: None });
        for case in found {
            let kind = match case {
                Ok(case) => {
                    self.all.push(case);
                    continue;
                }
                Err(Unfit::Failed | Unfit::Spoilt) => "with a failed or empty reply",
                Err(Unfit::Redacted) => "with a redacted secret in the reply",
                Err(Unfit::Masked) => "with a reply of `weight: 0`",
            };
            skips.add(kind, format!("{origin}: a turn {kind} is never trained on"));
        }
        Ok(())
    }
}

/// Each rated reply and correction, and for DPO or a reward model each pair too.
fn stored(trajectory: &Trajectory, objective: Objective) -> Vec<Result<Case, Unfit>> {
    let standing = trajectory.standing();
    // `message` is this turn's reply, a sibling's, or else a correction of it.
    let said = |at: TurnId, message: Message, verdict: Verdict| {
        let own = trajectory.turn(at);
        let siblings = trajectory.every_turn().filter(|it| own.is_some_and(|own| own.parent == it.parent));
        let turn = own.into_iter().chain(siblings).find(|turn| turn.reply == message);
        let rated = turn.and_then(|turn| standing.get(&turn.id).copied()).filter(|it| it.rating == verdict);
        let mut ratings = trajectory.ratings.iter();
        let corrected = ratings.rfind(|it| it.turn == at && it.correction.as_ref() == Some(&message.content));
        let rating = corrected.filter(|_| verdict == Verdict::Good).or(rated).map(|rating| rating.id);
        let stop = turn.filter(|_| corrected.is_none()).map_or(StopReason::Stop, ending);
        let is_correction = corrected.is_some() && verdict == Verdict::Good;
        Said { message, stop, trajectory: Some(trajectory.summary.id), rating, is_correction }
    };
    let case = |turn: TurnId, good: Option<Message>, bad: Option<Message>| Case {
        origin: format!("trajectory {}, {turn}", trajectory.summary.id),
        context: trajectory.context(turn),
        tools: trajectory.tools_at(turn).cloned(),
        good: good.map(|reply| said(turn, reply, Verdict::Good)),
        bad: bad.map(|reply| said(turn, reply, Verdict::Bad)),
    };
    let labelled = examples::labelled(trajectory).into_iter().map(|found| {
        found.map(|Labelled { turn, reply, label }| match label {
            Verdict::Good => case(turn, Some(reply), None),
            Verdict::Bad => case(turn, None, Some(reply)),
        })
    });
    if matches!(objective, Objective::Sft | Objective::Kto) {
        return labelled.collect();
    }
    let pair = |Pair { turn, chosen, rejected }| case(turn, Some(chosen), Some(rejected));
    let pairs = examples::pairs(trajectory).into_iter().map(|found| found.map(pair));
    pairs.chain(labelled.filter(|case| case.is_ok() || objective == Objective::Reward)).collect()
}

/// A label is for a row's last reply, and a preference for the two at which its lines part. SFT also
/// takes a row without either as good: all of a conversation, or the completion of a prompt.
fn filed(transcript: &Transcript, origin: &str, objective: Objective) -> Vec<Result<Case, Unfit>> {
    let Transcript { entries, rejected, verdict, tools, source, .. } = transcript;
    let case = |at: usize, good: Option<&Entry>, bad: Option<&Entry>| {
        Ok(Case {
            origin: origin.to_owned(),
            context: entries[..at].iter().map(|entry| entry.message.clone()).collect(),
            tools: tools.clone(),
            good: good.map(|entry| written(entry, Verdict::Good)).transpose()?,
            bad: bad.map(|entry| written(entry, Verdict::Bad)).transpose()?,
        })
    };
    let good = |at: usize| case(at, entries.get(at), None);
    let replies = (0..entries.len()).filter(|&at| entries[at].message.role == Role::Assistant);
    let parting = rejected.as_ref().and_then(|rejected| {
        let at = entries.iter().zip(rejected).position(|(a, b)| a.message != b.message)?;
        Some((at, rejected.get(at)))
    });
    match (parting, verdict.zip(replies.clone().next_back()), objective) {
        (Some((at, bad)), _, Objective::Dpo | Objective::Reward) => vec![case(at, entries.get(at), bad)],
        (Some((at, bad)), _, Objective::Kto) => vec![good(at), case(at, None, bad)],
        (Some((at, _)), _, Objective::Sft) => vec![good(at)],
        (None, Some((Verdict::Good, at)), _) => vec![good(at)],
        (None, Some((Verdict::Bad, at)), _) => vec![case(at, None, entries.get(at))],
        (None, None, Objective::Sft) => {
            let asked = entries.iter().rposition(|entry| entry.message.role == Role::User);
            let first = asked.filter(|_| source == "completion").unwrap_or_default();
            replies.filter(|&at| at >= first && !entries[at].outcome.masked).map(good).collect()
        }
        (None, None, _) => Vec::new(),
    }
}

fn written(Entry { message, outcome, .. }: &Entry, verdict: Verdict) -> Result<Said, Unfit> {
    let (reply, outcome) = (message.clone(), outcome.clone());
    let turn = Turn { id: TurnId(0), parent: None, input: Vec::new(), reply, at: Timestamp::MIN, outcome };
    Ok(Said {
        message: examples::target(&turn, verdict)?,
        stop: ending(&turn),
        trajectory: None,
        rating: None,
        is_correction: false,
    })
}

fn ending(turn: &Turn) -> StopReason {
    if turn.outcome.finish_reason == Some(Finish::Length) { StopReason::Length } else { StopReason::Stop }
}
