//! What a client was given is in the store, or everybody is told that it is not.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use reqwest::blocking::RequestBuilder;
use rusqlite::Connection;

use super::*;

fn database(desk: &Desk) -> Connection {
    Connection::open(desk.path("home/clotho.db")).unwrap()
}

/// The turn's id, if the reply came as far as its finish reason. No client needs more than that.
fn receive(request: RequestBuilder) -> Option<String> {
    let response = request.send().ok()?;
    let id = response.headers()["x-clotho-turn"].to_str().unwrap().to_owned();
    BufReader::new(response)
        .lines()
        .map_while(Result::ok)
        .any(|line| line.contains("finish_reason"))
        .then_some(id)
}

#[test]
fn the_end_of_a_reply_waits_for_the_commit() {
    let (desk, upstream, served) = stage(parrot);
    let store = database(&desk);
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let clients = [false, true].map(|stream| served.posting(CHAT, ask("Hi", stream)));
    let clients = clients.map(|request| thread::spawn(|| receive(request)));
    eventually(|| upstream.seen().len() == 2);
    thread::sleep(Duration::from_millis(300));
    assert!(!clients.iter().any(|client| client.is_finished()));
    store.execute_batch("ROLLBACK").unwrap();
    for client in clients {
        assert_eq!(turn(&desk, &client.join().unwrap().unwrap())["finish_reason"], "stop");
    }
}

#[test]
fn kill_9_under_load_loses_no_whole_reply_and_no_acknowledged_rating() {
    let (desk, _upstream, served) = stage(parrot);
    let replies = AtomicUsize::new(0);
    // Each client holds one conversation, and rates as it goes.
    let converse = |client: usize| {
        let (mut messages, mut turns, mut ratings) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            let text = format!("Client {client}, question {}", turns.len());
            messages.push(json!({ "role": "user", "content": text }));
            let request = json!({ "messages": messages, "stream": (client + turns.len()).is_multiple_of(2) });
            let Some(id) = receive(served.posting(CHAT, request)) else { return (turns, ratings) };
            messages.push(json!({ "role": "assistant", "content": format!("Re: {text}") }));
            replies.fetch_add(1, Ordering::Relaxed);
            if turns.len() % 3 == 0
                && let Ok(answer) =
                    served.posting("/v1/feedback", json!({ "id": id, "rating": "good" })).send()
            {
                assert_eq!(answer.status(), 200);
                ratings.push(id.clone());
            }
            turns.push((id, format!("Re: {text}")));
        }
    };
    let received = thread::scope(|scope| {
        let clients = Vec::from_iter((0..8).map(|client| scope.spawn(move || converse(client))));
        eventually(|| replies.load(Ordering::Relaxed) >= 200);
        served.signal("KILL");
        Vec::from_iter(clients.into_iter().map(|client| client.join().unwrap()))
    });

    let integrity: String =
        database(&desk).query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
    assert_eq!(integrity, "ok");
    assert!(received.iter().any(|(_, ratings)| !ratings.is_empty()));
    for (turns, ratings) in received.iter().filter(|(turns, _)| !turns.is_empty()) {
        let shown = desk.run(&format!("show {}", turns[0].0)).ok();
        for (id, text) in turns {
            let turn =
                every_turn(&shown).find(|turn| turn["id"] == *id).unwrap_or_else(|| panic!("{id} is lost"));
            assert_eq!([&turn["reply"]["content"], &turn["finish_reason"]], [text, "stop"]);
        }
        let stored = shown["ratings"].as_array().unwrap();
        assert!(ratings.iter().all(|id| stored.iter().any(|rating| rating["turn"] == *id)));
    }
}

#[test]
fn when_recording_fails_the_reply_still_goes_out_and_the_failure_is_loud() {
    let (desk, _upstream, served) = stage(parrot);
    let refusal =
        "CREATE TRIGGER full BEFORE INSERT ON turns BEGIN SELECT RAISE(ABORT, 'the disk is full'); END";
    database(&desk).execute_batch(refusal).unwrap();

    let plain = served.post(CHAT, ask("Hi", false));
    assert_eq!(plain.ok()["choices"][0]["message"]["content"], "Re: Hi");
    assert!(plain.header("x-clotho-error").unwrap().contains("the disk is full"));
    assert_eq!(served.post(CHAT, ask("Hi", true)).text, piece("Re: Hi") + &finish("stop") + DONE);
    let health = served.get("/health").ok();
    assert_eq!((&health["status"], &health["recording"]["failed"]), (&json!("degraded"), &json!(2)));

    database(&desk).execute_batch("DROP TRIGGER full").unwrap();
    eventually(|| served.get("/health").ok()["status"] == "ok");
    assert_eq!(turn(&desk, turn_id(&plain))["finish_reason"], "stop");
    assert!(served.stop().stderr.contains("the disk is full"));
}
