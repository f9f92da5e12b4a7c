//! What a trajectory teaches, as pure functions of its turns and ratings.
//!
//! Whoever rated it, a reply that failed, is empty or is masked is never one to imitate, and a reply
//! with a redaction placeholder is never a target at all. Such examples come out as [`Unfit`], to be
//! counted.

use std::collections::{BTreeMap, HashSet};

use clotho_core::{Message, Role, Trajectory, Turn, TurnId, Verdict};

/// Without its closing bracket, to match those of other tools too, which say what they hid.
const PLACEHOLDER: &str = "[REDACTED";

/// Two replies to what `Trajectory::context(turn)` gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    pub turn: TurnId,
    pub chosen: Message,
    pub rejected: Message,
}

/// A reply to what `Trajectory::context(turn)` gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Labelled {
    pub turn: TurnId,
    pub reply: Message,
    pub label: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    Failed,
    Redacted,
    /// It was imported with `weight: 0`.
    Masked,
    /// It was rated good only after a turn that is bad or failed.
    Spoilt,
}

/// Preferences, then good replies over bad ones to the same context, then corrections over their
/// originals. Two turns make one pair at most: a person's choice outranks a judge's, and the later wins.
pub fn pairs(trajectory: &Trajectory) -> Vec<Result<Pair, Unfit>> {
    let mut preferences = Vec::from_iter(trajectory.preferences.iter().rev());
    preferences.sort_by_key(|preference| !preference.rater.is_person());
    let preferred =
        preferences.iter().filter_map(|it| trajectory.turn(it.chosen).zip(trajectory.turn(it.rejected)));

    let rated = rated(trajectory);
    let with = |wanted| rated.iter().filter(move |(_, verdict)| *verdict == wanted).map(|&(turn, _)| turn);
    let contrasted = with(Verdict::Good).flat_map(|good| {
        let rivals = with(Verdict::Bad).filter(|bad| bad.parent == good.parent && bad.input == good.input);
        rivals.map(move |bad| (good, bad))
    });

    let mut met = HashSet::new();
    let turns = preferred.chain(contrasted).filter(|(a, b)| met.insert((a.id.min(b.id), a.id.max(b.id))));
    let turns = turns.map(|(chosen, rejected)| (target(chosen, Verdict::Good), rejected));
    let corrected = corrections(trajectory).map(|(original, reply)| (unredacted(reply), original));
    let differing =
        turns.chain(corrected).filter(|(chosen, rejected)| chosen.as_ref() != Ok(&rejected.reply));
    let pair = |(chosen, rejected): (Result<_, _>, &Turn)| {
        Ok(Pair { turn: rejected.id, chosen: chosen?, rejected: target(rejected, Verdict::Bad)? })
    };
    differing.map(pair).collect()
}

/// Each turn under the rating that stands for it, on the line or off it, then each correction as good.
pub fn labelled(trajectory: &Trajectory) -> Vec<Result<Labelled, Unfit>> {
    let turns = rated(trajectory).into_iter().map(|(turn, label)| (turn.id, target(turn, label), label));
    let corrected = corrections(trajectory).map(|(turn, reply)| (turn.id, unredacted(reply), Verdict::Good));
    turns.chain(corrected).map(|(turn, reply, label)| Ok(Labelled { turn, reply: reply?, label })).collect()
}

/// The line as far as its last good turn, and any loss to be counted. It stops short of a turn that is
/// bad or failed, since many trainers learn from every reply in a row. In a format without weights all
/// do, so there it stops short of any reply that is unfit.
pub fn good_turns(trajectory: &Trajectory, has_weights: bool) -> Vec<Result<&[Turn], Unfit>> {
    let standing = trajectory.standing();
    let verdict = |turn: &Turn| standing.get(&turn.id).map(|rating| rating.rating);
    let is_good = |turn: &Turn| is_whole(turn) && verdict(turn) == Some(Verdict::Good);
    let flaw = |turn: &Turn| target(turn, Verdict::Good).err();
    let obstacle = |turn: &Turn| {
        let is_sound = is_whole(turn) && verdict(turn) != Some(Verdict::Bad);
        if is_sound { flaw(turn).filter(|_| !has_weights) } else { Some(Unfit::Spoilt) }
    };
    let length = trajectory.turns.iter().take_while(|turn| obstacle(turn).is_none()).count();
    let (clear, rest) = trajectory.turns.split_at(length);
    let loss = rest.first().and_then(obstacle).filter(|_| rest.iter().any(is_good));
    let Some(last) = clear.iter().rposition(|turn| is_good(turn) && flaw(turn).is_none()) else {
        let why = clear.iter().filter(|turn| is_good(turn)).find_map(flaw).or(loss);
        return vec![Err(why.unwrap_or(Unfit::Failed))];
    };
    std::iter::once(Ok(&clear[..=last])).chain(loss.filter(|why| *why != Unfit::Spoilt).map(Err)).collect()
}

/// The turn's reply, if it is fit to be learnt from under this verdict. An empty reply can be a bad
/// example, but a failed one shows nothing about the model.
pub fn target(turn: &Turn, verdict: Verdict) -> Result<Message, Unfit> {
    match verdict {
        _ if turn.outcome.failed() => Err(Unfit::Failed),
        Verdict::Good if turn.reply.is_empty() => Err(Unfit::Failed),
        Verdict::Good if turn.outcome.masked => Err(Unfit::Masked),
        _ => unredacted(turn.reply.clone()),
    }
}

pub fn is_redacted(message: &Message) -> bool {
    message.reasoning.iter().chain([&message.content]).any(|text| text.contains(PLACEHOLDER))
        || message.tool_calls.iter().any(|call| call.arguments.to_string().contains(PLACEHOLDER))
}

pub(crate) fn unredacted(reply: Message) -> Result<Message, Unfit> {
    if is_redacted(&reply) { Err(Unfit::Redacted) } else { Ok(reply) }
}

fn is_whole(turn: &Turn) -> bool {
    !turn.outcome.failed() && !turn.reply.is_empty()
}

fn rated(trajectory: &Trajectory) -> Vec<(&Turn, Verdict)> {
    let standing = trajectory.standing();
    trajectory.every_turn().filter_map(|turn| Some((turn, standing.get(&turn.id)?.rating))).collect()
}

/// The latest for each turn, unless it changes nothing.
pub(crate) fn corrections(trajectory: &Trajectory) -> impl Iterator<Item = (&Turn, Message)> {
    let written = trajectory.ratings.iter().filter_map(|it| Some((it.turn, it.correction.as_deref()?)));
    let latest: BTreeMap<_, _> = written.filter(|(_, text)| !text.trim().is_empty()).collect();
    latest.into_iter().filter_map(|(id, text)| {
        let turn = trajectory.turn(id)?;
        let is_changed = turn.reply.content.trim() != text.trim() || !turn.reply.tool_calls.is_empty();
        is_changed.then(|| (turn, Message::new(Role::Assistant, text)))
    })
}
