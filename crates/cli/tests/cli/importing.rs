//! `import`, on the databases that `tests/data/README.md` describes and on small files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::proxy::{Served, Upstream};
use crate::{Desk, Outcome};

const PLAIN_CHAT: &str = "20260528_202640_a00001";

impl Desk {
    /// Makes the sample database of a release of Hermes the one in the home folder `hermes`.
    pub(crate) fn with_hermes(release: &str) -> Self {
        let desk = Self::new();
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/state-{release}.db"));
        fs::create_dir(desk.path("hermes")).unwrap();
        fs::copy(sample, desk.path("hermes/state.db")).unwrap();
        desk
    }

    /// The counts of added, grown, known and skipped.
    #[track_caller]
    pub(crate) fn import(&self, flags: &str) -> [u64; 4] {
        counts(&self.run(&format!("import {flags}")).ok())
    }
}

fn counts(imported: &Value) -> [u64; 4] {
    ["added", "grown", "known", "skipped"].map(|count| imported[count].as_u64().unwrap())
}

/// A connection like that of a running Hermes, whose commits stay in the log.
fn running_hermes(desk: &Desk) -> Connection {
    let hermes = Connection::open(desk.path("hermes/state.db")).unwrap();
    hermes.execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0").unwrap();
    hermes
}

fn exchange(hermes: &Connection, session: &str, asked: &str, answered: &str) {
    let insert = "INSERT INTO messages (session_id, role, content, timestamp)
                  VALUES (?1, 'user', ?2, unixepoch()), (?1, 'assistant', ?3, unixepoch())";
    hermes.execute(insert, [session, asked, answered]).unwrap();
}

fn lengths(desk: &Desk, filters: &str) -> Vec<u64> {
    let listed = desk.run(&format!("list {filters}")).ok();
    listed.as_array().unwrap().iter().rev().map(|it| it["message_count"].as_u64().unwrap()).collect()
}

#[test]
fn both_sample_databases_are_four_conversations() {
    for (release, prefix) in [("0.13", "20260505_165320"), ("0.19", "20260528_202640")] {
        let desk = Desk::with_hermes(release);
        let before = fs::read(desk.path("hermes/state.db")).unwrap();
        assert_eq!(desk.import("hermes/state.db"), [4, 0, 0, 0]);
        assert_eq!(desk.import("hermes"), [0, 0, 4, 0]);
        assert_eq!(fs::read(desk.path("hermes/state.db")).unwrap(), before);

        let shown = [1, 2, 3, 4].map(|id| desk.run(&format!("show {id}")).ok());
        for (n, (it, size)) in (1..).zip(shown.iter().zip([[4, 0], [7, 3], [4, 0], [12, 2]])) {
            assert_eq!(it["origin"], format!("hermes:{prefix}_a0000{n}"));
            assert_eq!(json!([it["message_count"], it["tool_call_count"]]), json!(size));
            assert_eq!(
                json!([it["faults"], it["branches"], it["model"]]),
                json!([[], [], "example/demo-8b"])
            );
            assert_eq!(it["system"], "You are a careful assistant for a small bakery.");
        }
        let [_, parallel, foreign, joined] = shown;
        assert_eq!(
            parallel["turns"][0]["reply"]["reasoning"],
            "The two lookups are independent, so run both."
        );
        assert_eq!(parallel["turns"][1]["input"][1]["content"], r#"{"error": "File not found: prices.txt"}"#);
        assert_eq!(foreign["turns"][1]["input"][0]["content"], "日本語でお願いします。 شكرًا");
        assert_eq!(foreign["tags"], json!(["telegram"]));
        assert_eq!(joined["turns"][5]["reply"]["content"], "49 kg.");
        assert!(!joined.to_string().contains("COMPACTION"));
    }
}

#[test]
fn a_database_is_read_while_hermes_writes_to_it() {
    let desk = Desk::with_hermes("0.19");
    let hermes = running_hermes(&desk);
    exchange(&hermes, PLAIN_CHAT, "And a third?", "500 grams.");
    hermes.execute_batch("BEGIN IMMEDIATE").unwrap();
    exchange(&hermes, PLAIN_CHAT, "And a tenth?", "150 grams.");
    assert_eq!((desk.import("hermes"), lengths(&desk, "--search grams")), ([4, 0, 0, 0], vec![6]));
    hermes.execute_batch("COMMIT").unwrap();
    assert_eq!((desk.import("hermes"), lengths(&desk, "--search grams")), ([0, 1, 3, 0], vec![8]));

    hermes.execute_batch("UPDATE messages SET active = 0 WHERE id > 36").unwrap();
    assert_eq!((desk.import("hermes"), lengths(&desk, "--search grams")), ([0, 1, 3, 0], vec![6]));
    assert_eq!(desk.run("show 1").ok()["branches"][0]["reply"]["content"], "150 grams.");
    assert!(!desk.text("export --format openai --output -").contains("tenth"));
}

#[test]
fn watching_follows_hermes_and_leaves_the_forgotten_alone() {
    let desk = Desk::with_hermes("0.19");
    let hermes = running_hermes(&desk);
    let mut command = desk.command("import hermes --watch --json");
    let mut watcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(watcher.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("4 added, 0 grown")));

    desk.run("forget 3").ok();
    exchange(&hermes, "20260528_202640_a00003", "Merci", "De rien.");
    exchange(&hermes, PLAIN_CHAT, "And a third?", "500 grams.");
    assert!(said.any(|line| line.contains("4 added, 1 grown")));
    assert_eq!(lengths(&desk, ""), [7, 12, 6]);

    Command::new("sh").args(["-c", &format!("kill {}", watcher.id())]).status().unwrap();
    let output = watcher.wait_with_output().unwrap();
    let imported: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), counts(&imported), &imported["forgotten"]),
        (Some(0), [4, 1, 0, 0], &json!(1))
    );
}

#[test]
fn a_session_export_is_known_from_its_database() {
    let desk = Desk::with_hermes("0.19");
    let export = "SELECT json_group_array(json_object('id', id, 'parent_session_id', parent_session_id,
            'started_at', started_at, 'ended_at', ended_at, 'end_reason', end_reason, 'message_count', message_count,
            'messages', (SELECT json_group_array(json_object('role', role, 'content', content,
                'tool_calls', json(tool_calls), 'tool_call_id', tool_call_id) ORDER BY id)
                FROM messages WHERE session_id = sessions.id)) ORDER BY started_at DESC) FROM sessions";
    let sessions: String = running_hermes(&desk).query_row(export, [], |row| row.get(0)).unwrap();
    desk.write("sessions.json", &sessions);
    assert_eq!(desk.import("hermes sessions.json"), [4, 0, 4, 0]);
}

#[test]
fn what_the_proxy_recorded_is_known_from_hermes_and_from_an_export() {
    let (source, desk) = (Desk::with_hermes("0.19"), Desk::with_hermes("0.19"));
    source.import("hermes");
    let conversations = source.text("export --format openai --output -");
    let upstream = Upstream::start(|seen, wire| {
        let reply = serde_json::from_slice::<Value>(&seen.body).unwrap()["say"].take();
        wire.json(200, json!({ "choices": [{ "message": reply, "finish_reason": "stop" }] }));
    });
    let served = Served::start(&desk, &format!("--upstream {}", upstream.url));
    for row in conversations.lines() {
        let messages: Vec<Value> =
            serde_json::from_value(serde_json::from_str::<Value>(row).unwrap()["messages"].take()).unwrap();
        for (at, reply) in messages.iter().enumerate().filter(|(_, it)| it["role"] == "assistant") {
            served
                .post(
                    "/v1/chat/completions",
                    json!({ "model": "m", "messages": messages[..at], "say": reply }),
                )
                .ok();
        }
    }
    desk.run("export --format sharegpt --output sharegpt.jsonl").ok();
    desk.run("export --format openai --output openai.parquet").ok();
    for path in ["sharegpt.jsonl", "openai.parquet", "hermes"] {
        assert_eq!(desk.import(path), [0, 0, 4, 0], "{path}");
    }
    assert_eq!(lengths(&desk, "--source proxy"), [4, 7, 4, 12]);
}

#[test]
fn tools_and_tags_are_given_to_what_is_imported() {
    let desk = Desk::new();
    desk.write("tools.json", r#"[{"name": "given"}]"#);
    let own = json!({ "prompt": "b", "completion": "2", "tools": [{ "name": "own" }] });
    desk.write("rows.jsonl", &format!("{}\n{own}\n", json!({ "prompt": "a", "completion": "1" })));
    desk.import("rows.jsonl --tools tools.json --tag x,y");
    let tool = |id| desk.run(&format!("show {id}")).ok()["tools"][0]["function"]["name"].clone();
    assert_eq!([tool(1), tool(2)], ["given", "own"]);
    assert_eq!(lengths(&desk, "--tag y"), [2, 2]);
}

#[test]
fn broken_rows_are_named_and_counted_and_strict_writes_nothing() {
    let desk = Desk::new();
    let row = |prompt| format!("{}\n", json!({ "prompt": prompt, "completion": "a" }));
    desk.write(
        "rows.jsonl",
        &[row("one"), "{\"prompt\": \"cut\n".into(), row("two"), "{}\n".repeat(150)].concat(),
    );
    desk.run("import yes.jsonl rows.jsonl --strict")
        .fails(2, &["nothing was imported", "151", "rows.jsonl:2"]);
    assert!(!desk.path("home").exists());

    let Outcome { status, json, stderr } = desk.run("import rows.jsonl");
    assert_eq!((status, counts(&json)), (0, [2, 0, 0, 151]));
    let places = json["places"].as_array().unwrap();
    assert_eq!(json!([places.len(), places[0]["file"], places[0]["line"]]), json!([100, "rows.jsonl", 2]));
    assert!(stderr.contains("rows.jsonl:2: the row is cut short") && stderr.lines().count() < 30, "{stderr}");
}

#[test]
fn a_file_that_cannot_be_used_is_refused_before_any_is_imported() {
    let desk = Desk::new();
    Connection::open(desk.path("other.db")).unwrap().execute_batch("CREATE TABLE t (x)").unwrap();
    desk.run("import yes.jsonl absent.jsonl").fails(2, &["absent.jsonl: no such file"]);
    desk.run("import yes.jsonl other.db").fails(2, &["not readable as Hermes's state.db"]);
    desk.run("import yes.jsonl model").fails(2, &["this is a folder"]);
    desk.run("import yes.jsonl --watch").fails(2, &["--watch follows only"]);
    desk.run("import yes.jsonl --tools yes.jsonl").fails(2, &["line 1: a tool has no name"]);
    assert!(!desk.path("home").exists());
    desk.write("people.csv", "name,age\nAda,36\n");
    desk.run("import people.csv").fails(2, &["no row could be read", "people.csv:2", "found `name`, `age`"]);
}

#[test]
fn usual_headers_mean_the_same_to_import_and_to_an_environment() {
    for (header, more) in [
        ("Questions,Answers", ""),
        ("query,reply", ""),
        ("user,assistant", ""),
        ("Human,Assistant", ""),
        ("question,answer,user", ",ann"),
    ] {
        let desk = Desk::new();
        desk.write("a.csv", &format!("{header}\nsay red,yes{more}\n"));
        desk.import("a.csv");
        let row: Value = desk.text("export --format openai --output -").parse().unwrap();
        assert_eq!([0, 1].map(|nth| row["messages"][nth]["content"].clone()), ["say red", "yes"], "{header}");
        let score =
            desk.run("eval yes.jsonl --eval-data a.csv --reward exact --model model --max-tokens 2").ok();
        assert!(score["n"] == 1 && score.to_string().contains("say red"), "{header}: {score}");
    }
}

#[test]
fn a_user_is_the_prompt_only_in_a_file_that_has_no_better_one() {
    let squad =
        r#"{"question": "Where?", "answers": {"text": ["Paris", "in Paris"], "answer_start": [3, 0]}}"#;
    for (text, said) in [
        ("context,user,assistant\nIn France.,Where?,Paris\n", "Where?\n\nIn France."),
        ("instruction,user,output\nWhere?,ann,Paris\n", "Where?"),
        ("user,question,answer\nbob,,5\nann,Where?,Paris\n", "Where?"),
        (squad, "Where?"),
    ] {
        let desk = Desk::new();
        desk.write("rows", text);
        desk.run("import rows").ok();
        let row: Value = desk.text("export --format openai --output -").parse().unwrap();
        assert_eq!([0, 1].map(|nth| row["messages"][nth]["content"].clone()), [said, "Paris"], "{text}");
    }
    let desk = Desk::new();
    desk.write("a.csv", "user,human,assistant\nann,Where?,Paris\n");
    desk.run("import a.csv").fails(2, &["both `user` and `human`"]);
    desk.write("a.yaml", "items: [{user: bob, question: '', answer: a}]\nrewards: [{ exact: a }]\n");
    desk.run("env check a.yaml --model model").fails(2, &["has no `question`"]);
}
