//! `list`, `show`, `rate` and `forget`.

use super::*;

fn stocked() -> Desk {
    let desk = Desk::new();
    let row = |question: &str, answer: &str| json!({ "messages": [{ "role": "user", "content": question }, { "role": "assistant", "content": answer }] });
    let rows = [
        row("When was the moon landing?", "1968"),
        row("Clear \u{1b}[2J it", "xqprivate \u{1b}]0;title\u{7}"),
    ];
    desk.write("chats.jsonl", &String::from_iter(rows.map(|row| format!("{row}\n"))));
    desk.run("import chats.jsonl").ok();
    desk
}

#[test]
fn an_empty_store_says_what_to_do() {
    let desk = Desk::new();
    assert_eq!(desk.run("list").ok(), json!([]));
    assert!(desk.text("list").contains("clotho serve"));
    desk.run("show 1").fails(2, &["`1`", "clotho list"]);
    desk.run("list --since yesterday").fails(2, &["2026-05-01"]);
}

#[test]
fn a_rating_shows_in_the_list_and_beside_its_turn() {
    let desk = stocked();
    let turn = desk.run("show 1").ok()["turns"][0]["id"].as_str().unwrap().to_owned();
    let rating = desk.run(&format!("rate {turn} BAD --note -1year --correction 1969")).ok();
    assert_eq!(desk.run(&format!("show {turn}")).ok()["ratings"], json!([rating]));
    let found = desk.run("list --rating bad --search moon --since 1h").ok();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["id"]), (1, &json!("1")));
    let shown = desk.text("show 1");
    assert!(["rated bad", "note: -1year", "correction: 1969"].iter().all(|it| shown.contains(it)), "{shown}");
    assert!(desk.text("list --limit 1").contains("1 more"));
    desk.run("rate 1 fine").fails(2, &["good or bad"]);
}

#[test]
fn a_message_cannot_steer_the_terminal() {
    let desk = stocked();
    for text in [desk.text("list"), desk.text("show 2")] {
        assert!(text.contains("[2J it") && !text.contains(['\u{1b}', '\u{7}']), "{text}");
    }
}

#[test]
fn forget_erases_all_that_it_is_given_or_nothing() {
    let desk = stocked();
    let stored =
        || String::from_utf8_lossy(&fs::read(desk.path("home/clotho.db")).unwrap()).contains("xqprivate");
    desk.run("forget 2 3").fails(2, &["`3`"]);
    assert!(stored());
    assert_eq!(desk.run("forget 2").ok(), json!({ "forgotten": ["2"], "adapters": [] }));
    assert!(!stored());
    assert_eq!(desk.run("list").ok().as_array().unwrap().len(), 1);
}

#[test]
fn a_store_from_a_later_version_is_refused_by_name() {
    let desk = stocked();
    rusqlite::Connection::open(desk.path("home/clotho.db"))
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    desk.run("list").fails(2, &["clotho.db", "upgrade Clotho"]);
    assert!(desk.text("doctor").contains("upgrade Clotho"));
}

#[test]
fn training_and_the_other_commands_share_one_config_file() {
    let desk = stocked();
    desk.write("home/config.yaml", "steps: 3\nserve:\n  port: 0\nredact:\n  patterns: ['TICKET-\\d+']\n");
    assert_eq!(desk.run("rate 1 bad --note TICKET-77").ok()["note"], "[REDACTED]");
    assert_eq!(desk.run("doctor").ok()["ok"], true);
    desk.write("home/config.yaml", "redact:\n  pattern: x\n");
    desk.run("list").fails(2, &["config.yaml", "`patterns`"]);
}
