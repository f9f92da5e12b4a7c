use clotho_core::{
    Finish, Message, Outcome, Preference, Rater, Rating, Role, Scope, Setup, Summary, Tools, Trajectory,
    TrajectoryId, Turn, TurnId, Verdict,
};
use clotho_datasets::examples::{self, Unfit};
use clotho_datasets::export::Format;
use jiff::Timestamp;
use serde_json::{Value, json};

const AT: Timestamp = Timestamp::UNIX_EPOCH;

/// The reply `error` is one that failed.
fn turn(id: i64, parent: i64, reply: &str) -> Turn {
    Turn {
        id: TurnId(id),
        parent: (parent > 0).then_some(TurnId(parent)),
        input: vec![Message::new(Role::User, "q")],
        reply: Message::new(Role::Assistant, reply),
        at: AT,
        outcome: Outcome { finish_reason: (reply == "error").then_some(Finish::Error), ..Outcome::default() },
    }
}

/// Turns count from 1 along the line, and then through `retries` of its first turn.
fn trajectory(line: &[&str], retries: &[&str], verdicts: &[(i64, &str)]) -> Trajectory {
    let turns = Vec::from_iter((1..).zip(line).map(|(id, reply)| turn(id, id - 1, reply)));
    let rating = |&(turn, verdict): &(i64, &str)| Rating {
        id: 0,
        trajectory: TrajectoryId(1),
        turn: TurnId(turn),
        scope: Scope::Turn,
        rating: verdict.parse().unwrap_or(Verdict::Bad),
        rater: Rater::Person("me".into()),
        note: None,
        correction: verdict.strip_prefix("say ").map(str::to_owned),
        at: AT,
    };
    Trajectory {
        summary: Summary {
            id: TrajectoryId(1),
            title: String::new(),
            source: "proxy".into(),
            origin: None,
            model: None,
            tags: Vec::new(),
            started: AT,
            updated: AT,
            message_count: 2 * line.len(),
            tool_call_count: 0,
            rating: None,
            judge: None,
            faults: Trajectory::faults_of(&turns, &[]),
        },
        system: Some("s".into()),
        tools: None,
        other_setups: Vec::new(),
        branches: (line.len() as i64 + 1..).zip(retries).map(|(id, reply)| turn(id, 0, reply)).collect(),
        turns,
        tail: Vec::new(),
        ratings: verdicts.iter().map(rating).collect(),
        preferences: Vec::new(),
    }
}

fn pairs(trajectory: &Trajectory) -> Vec<String> {
    let spell = |pair: examples::Pair| format!("{} > {}", pair.chosen.content, pair.rejected.content);
    examples::pairs(trajectory)
        .into_iter()
        .map(|it| it.map_or_else(|why| format!("{why:?}"), spell))
        .collect()
}

fn openai(trajectory: &Trajectory, only: Option<Verdict>) -> Result<Value, Unfit> {
    Format::OpenAi.rows(trajectory, only).next().unwrap()
}

/// Each reply, with its weight if it has one.
fn replies(row: &Value) -> Value {
    let replies = row["messages"].as_array().unwrap().iter().filter(|it| it["role"] == "assistant");
    replies
        .map(|it| it.get("weight").map_or(it["content"].clone(), |weight| json!([it["content"], weight])))
        .collect()
}

#[test]
fn good_is_paired_with_bad_only_in_one_context() {
    let rated = trajectory(
        &["a", "later"],
        &["b", "a", "error"],
        &[(1, "good"), (2, "bad"), (3, "bad"), (4, "bad"), (5, "bad")],
    );
    assert_eq!(pairs(&rated), ["a > b", "Failed"]);
}

#[test]
fn a_persons_choice_outranks_a_judges_and_the_ratings() {
    let mut rated = trajectory(&["a"], &["b"], &[(1, "good"), (2, "bad")]);
    let prefer = |a, b, rater| Preference { chosen: TurnId(a), rejected: TurnId(b), rater, at: AT };
    rated.preferences =
        vec![prefer(2, 1, Rater::Person("me".into())), prefer(1, 2, Rater::Judge("j".into()))];
    assert_eq!(pairs(&rated), ["b > a"]);
}

#[test]
fn the_latest_correction_beats_its_original_and_is_good() {
    let corrected = trajectory(&["a", "b"], &[], &[(1, "say x"), (1, "say y"), (2, "say b")]);
    assert_eq!(pairs(&corrected), ["y > a"]);
    let labelled = examples::labelled(&corrected).into_iter().flatten();
    assert_eq!(
        Vec::from_iter(labelled.map(|it| format!("{} {}", it.reply.content, it.label))),
        ["a bad", "b bad", "y good"]
    );
}

#[test]
fn a_placeholder_is_never_a_target() {
    let secret =
        trajectory(&["key [REDACTED]", "b"], &["c"], &[(1, "good"), (3, "bad"), (2, "say [REDACTED]")]);
    assert_eq!(pairs(&secret), ["Redacted", "Redacted"]);
    assert_eq!(examples::labelled(&secret).iter().filter(|it| **it == Err(Unfit::Redacted)).count(), 2);
    let row = openai(&secret, None).unwrap();
    assert_eq!((&row["redacted"], &replies(&row)[0]), (&json!(true), &json!(["key [REDACTED]", 0])));
}

#[test]
fn a_good_row_ends_at_its_last_good_turn_before_any_bad_one() {
    let good = |verdicts: &[_]| {
        openai(&trajectory(&["a", "b", "c", "d"], &[], verdicts), Some(Verdict::Good))
            .map(|row| replies(&row))
    };
    assert_eq!(good(&[(2, "good")]), Ok(json!([["a", 0], "b"])));
    assert_eq!(good(&[(1, "good"), (3, "bad"), (4, "good")]), Ok(json!(["a"])));
    assert_eq!(good(&[(1, "bad"), (2, "good")]), Err(Unfit::Spoilt));
}

#[test]
fn without_weights_a_good_row_stops_before_a_reply_that_must_not_be_learnt() {
    let all_good = |line: &[&str]| trajectory(line, &[], &[(1, "good"), (2, "good"), (3, "good")]);
    let lengths = |rated: &Trajectory| {
        let rows = Format::ShareGpt.rows(rated, Some(Verdict::Good));
        Vec::from_iter(rows.map(|row| row.map(|row| row["conversations"].as_array().unwrap().len())))
    };
    assert_eq!(lengths(&all_good(&["a", "[REDACTED]", "c"])), [Ok(3), Err(Unfit::Redacted)]);
    assert_eq!(lengths(&all_good(&["[REDACTED]", "b", "c"])), [Err(Unfit::Redacted)]);
    let mut masked = all_good(&["a", "b", "c"]);
    masked.turns[1].outcome.masked = true;
    assert_eq!(lengths(&masked), [Ok(3), Err(Unfit::Masked)]);
    assert_eq!(replies(&openai(&masked, Some(Verdict::Good)).unwrap()), json!(["a", ["b", 0], "c"]));
    assert_eq!(examples::labelled(&masked)[1], Err(Unfit::Masked));
}

#[test]
fn a_row_has_the_system_prompt_and_tools_that_its_reply_saw() {
    let mut rated = trajectory(&["a", "b"], &["c"], &[(1, "good"), (3, "bad")]);
    let schemas = [json!({ "name": "earlier" })];
    let turns = vec![TurnId(1), TurnId(3)];
    rated.other_setups = vec![Setup { turns, system: None, tools: Tools::new(&schemas) }];
    for (format, column) in [(Format::Dpo, "prompt"), (Format::Kto, "prompt"), (Format::OpenAi, "messages")] {
        let row = format.rows(&rated, Some(Verdict::Good)).next().unwrap().unwrap();
        assert_eq!(json!([row[column][0]["role"], row["tools"]]), json!(["user", schemas]), "{format:?}");
    }
}

#[test]
fn what_is_said_about_a_conversation_has_a_type_even_when_it_is_nothing() {
    let row = Format::ShareGpt.rows(&trajectory(&["a"], &[], &[]), None).next().unwrap().unwrap();
    let about = ["tool_call_ids", "model", "tags", "faults", "timestamp"].map(|column| &row[column]);
    assert_eq!(about, ["[]", "", "", "", "1970-01-01T00:00:00.000Z"]);
}

#[test]
fn a_failed_or_empty_reply_is_flagged_and_never_good() {
    for (reply, fault) in [("error", "error"), (" ", "empty")] {
        let rated = trajectory(&[reply], &[], &[(1, "good")]);
        assert_eq!(openai(&rated, Some(Verdict::Good)), Err(Unfit::Failed));
        assert_eq!(Format::Kto.rows(&rated, None).flatten().count(), 0);
        let row = openai(&rated, None).unwrap();
        assert_eq!(
            json!([row["faults"], row["completed"], replies(&row)]),
            json!([fault, false, [[reply, 0]]])
        );
    }
}
