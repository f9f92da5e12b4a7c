use clotho_core::Transcript;
use clotho_datasets::Transcripts;
use rusqlite::Connection;
use serde_json::json;
use tempfile::TempDir;

use crate::{file, only, outline, read};

const SUMMARY: &str =
    "[CONTEXT COMPACTION — REFERENCE ONLY] So far.\n\n--- END OF CONTEXT SUMMARY — respond below ---";

/// A home with the columns of 0.19 that matter, and one session, `a`.
struct Hermes {
    home: TempDir,
    db: Connection,
}

impl Hermes {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let db = Connection::open(home.path().join("state.db")).unwrap();
        let hermes = Self { home, db };
        hermes.sql(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
             CREATE TABLE sessions (id, source DEFAULT 'cli', model_config, system_prompt, parent_session_id,
                 started_at DEFAULT 0, ended_at, end_reason, rewind_count DEFAULT 0);
             CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, tool_calls, tool_call_id,
                 active DEFAULT 1, compacted DEFAULT 0, api_content);
             INSERT INTO sessions (id) VALUES ('a')",
        );
        hermes
    }

    fn sql(&self, sql: &str) -> &Self {
        self.db.execute_batch(sql).unwrap();
        self
    }

    /// Rows in the form of [`outline`]. `call:ID` calls `f`, and `ID:text` is its result.
    fn say(&self, session: &str, rows: &str) -> &Self {
        for (role, text) in rows.split(" | ").map(|row| row.split_once(':').unwrap()) {
            let calls = json!([{ "id": text, "name": "f", "arguments": "{}" }]).to_string();
            let row = match role {
                "call" => (session, "assistant", None, Some(calls), None),
                "c1" | "c2" | "c3" => (session, "tool", Some(text), None, Some(role)),
                _ => (session, role, Some(text), None, None),
            };
            let insert = "INSERT INTO messages (session_id, role, content, tool_calls, tool_call_id) VALUES (?, ?, ?, ?, ?)";
            self.db.execute(insert, row).unwrap();
        }
        self
    }

    fn compact(&self, rows: &str) -> &Self {
        self.sql("UPDATE messages SET active = 0, compacted = 1 WHERE active")
            .say("a", &rows.replace('…', SUMMARY))
    }

    fn undo(&self) -> &Self {
        self.sql(
            "UPDATE messages SET active = 0
             WHERE active AND id >= (SELECT max(id) FROM messages WHERE active AND role = 'user')",
        )
    }

    #[track_caller]
    fn assert(&self, seen: &str, abandoned: &[&str]) {
        let transcript = only(&self.home);
        assert_eq!(outline(&transcript.entries), seen);
        assert_eq!(Vec::from_iter(transcript.abandoned.iter().map(|line| outline(line))), abandoned);
    }
}

fn named(transcript: Transcript) -> String {
    format!("{} {}", transcript.origin.unwrap(), outline(&transcript.entries))
}

#[test]
fn compression_in_place_leaves_no_copy_and_no_summary() {
    Hermes::new()
        .say("a", "user:q1 | call:c1 | c1:long | assistant:a1 | user:q2 | assistant:a2")
        .compact("user:q1 | call:c1 | c1:[pruned] | assistant:… | user:q2 | assistant:a2 | user:q3")
        .say("a", "user:[Your active task list was preserved across context compression]\n- x | assistant:a3")
        .compact("user:… | assistant:a3 | user:q4")
        .say("a", "assistant:a4")
        .assert(
            "user:q1 | assistant:f() | tool:long | assistant:a1 | user:q2 | assistant:a2 | user:q3 | assistant:a3 \
             | user:q4 | assistant:a4",
            &[],
        );
}

#[test]
fn a_summary_merged_into_a_message_leaves_the_message() {
    let wrapped =
        |text: &str| format!("[PRIOR CONTEXT — not new]\n{text}\n\n[END OF PRIOR CONTEXT — BELOW]\n\n…");
    let merged: [&str; 3] = ["…\n\nq2", &wrapped("q2"), &wrapped(&wrapped("q2"))];
    for (stored, merged) in ["", " | user:q2"].into_iter().flat_map(|it| merged.map(|merged| (it, merged))) {
        Hermes::new()
            .say("a", &format!("user:q1 | assistant:a1{stored}"))
            .compact(&format!("user:q1 | assistant:a1 | user:{merged} | assistant:a2"))
            .assert("user:q1 | assistant:a1 | user:q2 | assistant:a2", &[]);
    }
}

#[test]
fn the_request_that_compression_moves_is_no_retry() {
    let rewritten = [
        "user:… | call:c1 | c1:1 | user:a long task | call:c2 | c2:2",
        "user:a long task | assistant:… | call:c2 | c2:2",
        "user:… | call:c2 | c2:2 | user:a long task",
        "user:… | assistant:a | user:… | user:a long task | call:c1 | c1:1 | call:c2 | c2:2",
    ];
    let whole = "user:q | assistant:a | user:a long task | assistant:f() | tool:1 | assistant:f() | tool:2";
    for rows in rewritten {
        Hermes::new()
            .say("a", "user:q | assistant:a | user:a long task | call:c1 | c1:1 | call:c2 | c2:2")
            .compact(rows)
            .say("a", "assistant:done")
            .compact("user:… | assistant:done | user:a long task")
            .assert(&format!("{whole} | assistant:done"), &[]);
    }
}

#[test]
fn what_was_undone_is_abandoned_even_after_compression() {
    let (first, second) = ("user:q1 | assistant:a1", "user:q1 | assistant:a1 | user:q2 | assistant:a2");
    let hermes = Hermes::new();
    hermes.say("a", second).undo().assert(first, &[second]);
    hermes.say("a", "user:q3").assert(&format!("{first} | user:q3"), &[second]);

    let hermes = Hermes::new();
    hermes
        .say("a", second)
        .compact("user:q1 | assistant:… | user:q2 | assistant:a2")
        .undo()
        .assert(first, &[second]);
}

#[test]
fn a_request_repeated_in_the_cli_is_a_retry_but_a_nudge_is_not() {
    let tried = "user:q | assistant:a | user:Write me a poem. | assistant:bad";
    let nudged = "user:go on | assistant:more | user:go on | assistant:most";
    let hermes = Hermes::new();
    hermes.say("a", tried).say("a", "user:Write me a poem. | assistant:good").say("a", nudged);
    hermes.assert(&format!("{} | {nudged}", tried.replace("bad", "good")), &[tried]);
    hermes.sql("UPDATE sessions SET source = 'telegram'");
    assert_eq!(only(&hermes.home).entries.len(), 10);
}

#[test]
fn asking_for_more_is_no_retry_at_any_length_and_a_guess_is_tagged() {
    let twice = |request| {
        let hermes = Hermes::new();
        hermes.say(
            "a",
            &format!("user:q | assistant:a | user:{request} | assistant:1 | user:{request} | assistant:2"),
        );
        let Transcript { entries, tags, .. } = only(&hermes.home);
        format!("{} {}", entries.len(), tags.join(","))
    };
    for nudge in ["please continue", "Tell me another joke", "Run the tests again.", "OK, keep going!"] {
        assert_eq!(twice(nudge), "6 cli", "{nudge}");
    }
    assert_eq!(twice("Argue against Baltimore"), "4 cli,inferred-retry");
}

#[test]
fn only_a_continuation_is_joined_to_its_parent() {
    let hermes = Hermes::new();
    hermes.sql(
        r#"UPDATE sessions SET ended_at = 5, end_reason = 'compression';
           INSERT INTO sessions (id, parent_session_id, started_at, model_config) VALUES
               ('sub', 'a', 1, NULL), ('branch', 'a', 6, '{"_branched_from": "a"}'), ('next', 'a', 7, NULL),
               ('empty', NULL, 8, NULL)"#,
    );
    hermes.say("a", "user:q1 | assistant:a1").say("sub", "user:job").say("branch", "user:q1 | assistant:b");
    hermes.say("next", &format!("user:q1 | assistant:{SUMMARY} | user:q2"));
    let expected = [
        "hermes:a user:q1 | assistant:a1 | user:q2",
        "hermes:sub user:job",
        "hermes:branch user:q1 | assistant:b",
    ];
    for change in ["", "ALTER TABLE sessions DROP rewind_count"] {
        hermes.sql(change);
        assert_eq!(Vec::from_iter(read(&hermes.home).into_iter().map(|it| named(it.unwrap()))), expected);
    }
}

#[test]
fn sessions_that_are_each_others_parent_are_still_read() {
    let hermes = Hermes::new();
    hermes.sql("UPDATE sessions SET parent_session_id = 'a', end_reason = 'compression'");
    hermes.say("a", "user:q").assert("user:q", &[]);
}

#[test]
fn content_is_what_the_model_was_sent() {
    let hermes = Hermes::new();
    let parts = json!([{ "type": "text", "text": "see" }, { "type": "input_image", "image_url": "data:" }]);
    hermes.say("a", &format!("session_meta:x | user:\0json:{parts} | assistant:a | user:q"));
    hermes.sql("UPDATE messages SET api_content = 'q <memory>' WHERE content = 'q'");
    let line = outline(&only(&hermes.home).entries);
    assert!(
        line.starts_with("user:see\n[image: ") && line.ends_with("assistant:a | user:q <memory>"),
        "{line}"
    );
}

#[test]
fn a_broken_message_costs_its_session_alone() {
    let hermes = Hermes::new();
    hermes
        .sql("INSERT INTO sessions (id, started_at) VALUES ('b', 1)")
        .say("a", "user:q | call:c1")
        .say("b", "user:q");
    hermes.sql("UPDATE messages SET tool_calls = '[{' WHERE id = 2");
    let [broken, whole] = read(&hermes.home).try_into().unwrap();
    assert!(broken.unwrap_err().to_string().contains("state.db:2: session a: a message's `tool_calls`"));
    assert!(whole.is_ok());
}

#[test]
fn a_refresh_finds_only_what_was_committed_since() {
    let hermes = Hermes::new();
    hermes.sql("INSERT INTO sessions (id, started_at) VALUES ('b', 1)").say("a", "user:q").say("b", "user:r");
    let mut live = Transcripts::open(hermes.home.path()).unwrap();
    let mut news = || {
        live.refresh().unwrap();
        Vec::from_iter(live.by_ref().map(|it| named(it.unwrap().unwrap())))
    };
    assert_eq!(news().len(), 2);
    hermes.sql("BEGIN IMMEDIATE").say("b", "assistant:a");
    assert_eq!(news().len(), 0);
    hermes.sql("COMMIT");
    assert_eq!(news(), ["hermes:b user:r | assistant:a"]);
    hermes.undo();
    assert_eq!(news(), ["hermes:b "]);
}

#[test]
fn an_export_is_joined_in_any_order() {
    let said = |role, content| json!({ "role": role, "content": content });
    let parent = json!({ "id": "a", "started_at": 0, "ended_at": 1, "end_reason": "compression", "message_count": 2,
        "system_prompt": "s", "messages": [said("user", "q1"), said("assistant", "a1")] });
    let child = json!({ "id": "b", "started_at": 2, "parent_session_id": "a", "message_count": 3,
        "messages": [said("user", SUMMARY), said("assistant", "a1"), said("user", "q2")] });
    let mut lineage = child.clone();
    lineage["segments"] = json!([parent, child]);
    for rows in [json!([child, parent]), json!([parent, child]), lineage] {
        assert_eq!(
            named(only(file(rows.to_string()))),
            "hermes:a system:s | user:q1 | assistant:a1 | user:q2"
        );
    }
}
