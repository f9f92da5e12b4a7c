//! `clotho api` alone.

use std::io::Write;

use flate2::write::GzEncoder;

use super::*;

/// Its first token tells it from the others.
fn group(mark: u64, size: usize) -> Value {
    json!({ "tokens": vec![[mark, 1]; size], "masks": vec![[-100, 1]; size], "scores": vec![0.5; size] })
}

fn send(api: &Served, env_id: u64, mark: u64, size: usize) -> Reply {
    api.post("/scored_data", with(group(mark, size), json!({ "env_id": env_id })))
}

fn marks(api: &Served, query: &str) -> Vec<u64> {
    let reply = api.get(&format!("/batch{query}")).ok();
    reply["batch"].as_array().into_iter().flatten().map(|it| it["tokens"][0][0].as_u64().unwrap()).collect()
}

/// With a trainer that wants four sequences, and environment 0.
fn started(desk: &Desk, flags: &str, run_id: Option<&str>) -> Served {
    let api = api(desk, flags);
    api.post("/register", with(trainer(4), json!({ "run_id": run_id }))).ok();
    assert!(marks(&api, &run_id.map(|id| format!("?run_id={id}&step=1")).unwrap_or_default()).is_empty());
    assert_eq!(api.join(json!({})), 0);
    api
}

fn files(desk: &Desk) -> Vec<String> {
    let entries = fs::read_dir(desk.path("home/queues/default/groups")).unwrap();
    entries.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_backlog_outlasts_a_kill_and_is_served_oldest_first_a_step_at_a_time() {
    let desk = Desk::new();
    let mut first = started(&desk, "", None);
    (1..=6).for_each(|mark| _ = send(&first, 0, mark, 2).ok());
    assert_eq!(send(&first, 0, 7, 1).ok(), json!({ "status": "buffered", "buffer_size": 1 }));
    assert_eq!(marks(&first, ""), [1, 2]);
    desk.run("api --port 0").fails(1, &["another `clotho api`", "--queue"]);
    first.kill();

    let api = api(&desk, "");
    assert_eq!(api.get("/status").ok(), json!({ "current_step": 1, "queue_size": 4 }));
    assert_eq!(send(&api, 0, 8, 1).ok()["buffer_size"], 0);
    send(&api, 0, 9, 2).ok();
    assert_eq!([(); 4].map(|()| marks(&api, "")), [&[3, 4][..], &[5, 6], &[7, 8, 9], &[]]);
    assert_eq!(api.standing(0).ok()["current_step"], 4);
    assert!(files(&desk).is_empty());
}

#[test]
fn a_lent_batch_is_served_again_until_it_is_acknowledged() {
    let desk = Desk::new();
    let mut first = started(&desk, "", Some("a"));
    let claim = |api: &Served, step: usize| marks(api, &format!("?run_id=a&step={step}"));
    (1..=7).for_each(|mark| _ = send(&first, 0, mark, 2).ok());
    assert_eq!([1, 1, 2, 3].map(|step| claim(&first, step)), [[1, 2], [1, 2], [3, 4], [5, 6]]);
    assert_eq!(first.get("/batch").status, 409);
    first.post("/ack", json!({ "run_id": "a", "step": 1 })).ok();
    assert_eq!((files(&desk).len(), first.get("/batch?run_id=a&step=1").status), (5, 409));
    first.kill();

    // The checkpoint of step 2 was written, and the kill came before its acknowledgement.
    let api = api(&desk, "");
    api.post("/register", with(trainer(4), json!({ "run_id": "a", "starting_step": 2 }))).ok();
    assert_eq!((claim(&api, 3), files(&desk).len()), (vec![5, 6], 3));
    send(&api, 0, 8, 2).ok();
    let tagged = api.get("/batch?run_id=a&step=4").ok();
    assert_eq!(json!([tagged["policy_versions"], tagged["environments"]]), json!([[0, 2], ["e_0", "e_0"]]));

    api.post("/register", with(trainer(4), json!({ "run_id": "b" }))).ok();
    assert!(api.get("/batch?run_id=a&step=5").text.contains("serves run b") && files(&desk).is_empty());
    api.post("/ack", json!({ "run_id": "b", "step": 0, "finished": true })).ok();
    assert_eq!(api.standing(0).ok()["current_step"], 10, "beyond the last, so that it stops");
    assert!(api.stop().stderr.contains("dropped 4 groups that run a left"));
}

#[test]
fn a_second_try_at_sending_a_group_counts_once() {
    let desk = Desk::new();
    let named = with(group(1, 2), json!({ "group_id": "x" }));
    let sampled = with(group(2, 2), json!({ "inference_logprobs": [[1.0, -0.25], [1.0, -0.5]] }));
    let mut first = started(&desk, "", None);
    for group in [&named, &named, &sampled] {
        first.post("/scored_data", group.clone()).ok();
    }
    first.kill();
    let api = api(&desk, "");
    api.post("/scored_data_list", json!([named, sampled, group(3, 2), group(3, 2)])).ok();
    assert_eq!([(); 3].map(|()| marks(&api, "")), [&[1, 2][..], &[3, 3], &[]]);
}

#[test]
fn each_bad_group_is_refused_with_the_reason_and_the_queue_is_unharmed() {
    let desk = Desk::new();
    let api = started(&desk, "--max-body 1", None);
    let raw = |body: Vec<u8>, encoding| {
        Reply::to(api.request(Method::POST, "/scored_data").header("content-encoding", encoding).body(body))
    };
    let changed = |more| api.post("/scored_data", with(group(9, 2), more));
    let good = gzip(group(1, 2).to_string().as_bytes());
    raw(good.clone(), "gzip").ok();
    for (reply, status, reason) in [
        (changed(json!({ "masks": [[-100, 1], [1]] })), 422, "1 entries for 2 tokens"),
        (raw(group(9, 2).to_string().replace("0.5]", "NaN]").into(), "identity"), 422, "not NaN"),
        (raw(good[..good.len() - 6].into(), "gzip"), 400, "cut short"),
        (raw(gzip(&vec![b' '; 2 << 20]), "gzip"), 413, "inflates to more than 1048576 bytes"),
        (changed(json!({ "env_id": 5 })), 422, "no environment 5"),
        (changed(json!({ "env_id": -1 })), 422, "no environment -1"),
        (changed(group(9, 5)), 422, "cannot fit the trainer's batch of 4"),
        (api.post("/scored_data_list", json!([group(9, 2), group(9, 0)])), 422, r#"["body",1,"tokens"]"#),
        (api.standing(5), 404, "no environment 5"),
    ] {
        assert!(reply.status == status && reply.text.contains(reason), "{}: {}", reply.status, reply.text);
    }
    send(&api, 0, 2, 2).ok();
    assert_eq!((files(&desk).len(), marks(&api, "")), (2, vec![1, 2]));
    assert!(api.stop().stderr.contains("refused: scores[1]: Expected a finite number"));
}

#[test]
fn a_full_queue_asks_for_another_try_and_still_admits_a_share_that_it_waits_for() {
    let desk = Desk::new();
    let api = started(&desk, "--max-queue 0.04 --max-wait 1", None);
    for mark in [1, 2] {
        send(&api, 0, mark, 2).ok();
    }
    let refused = send(&api, 0, 3, 2);
    assert_eq!((refused.status, refused.header("retry-after"), files(&desk).len()), (503, Some("1"), 2));
    let owed = api.join(json!({ "min_batch_allocation": 0.5 }));
    send(&api, owed, 4, 2).ok();
    assert_eq!(marks(&api, ""), [4, 1]);
    send(&api, 0, 3, 2).ok();
}

#[test]
fn a_stall_says_why_and_a_silent_environment_loses_its_share() {
    let desk = Desk::new();
    let first = started(&desk, "", None);
    let why = |api: &Served| marks(api, "").is_empty().then(|| api.queue()["stall"].to_string()).unwrap();
    send(&first, 0, 1, 1).ok();
    assert!(why(&first).contains("0 of a batch's 4 sequences are queued; e_0 sent 1 sequences in parts"));
    for mark in [2, 3] {
        send(&first, 0, mark, 3).ok();
    }
    assert!(why(&first).contains("no groups of sizes {3} add up to a batch of 4"));
    first.join(json!({ "desired_name": "owed", "min_batch_allocation": 0.5 }));
    for mark in [4, 5] {
        send(&first, 0, mark, 2).ok();
    }
    assert!(why(&first).contains("owed_0 has queued 0 of the 2 sequences"));
    drop(first);

    let api = api(&desk, "--max-wait 0.05");
    eventually(|| api.queue()["environments"][1]["status"] == "silent");
    assert_eq!(marks(&api, ""), [4, 5]);
}

#[test]
fn no_secret_is_written_and_no_web_page_can_take_or_wipe_a_group() {
    let (desk, secret) = (Desk::new(), format!("sk-proj-{}", "a1B2c3D4".repeat(6)));
    let api = started(&desk, "", None);
    let said = json!({ "messages": [[{ "role": "user", "content": format!("my \"key\" is {secret}") }]] });
    api.post("/scored_data", with(group(1, 4), said)).ok();
    for path in ["/batch", "/reset_data"] {
        assert_eq!(
            Reply::to(api.request(Method::GET, path).header("sec-fetch-site", "cross-site")).status,
            403
        );
        assert_eq!(Reply::to(api.request(Method::HEAD, path)).status, 405);
    }
    assert!(!files(&desk)[0].contains(&secret));
    assert_eq!(api.get("/latest_example").ok()["messages"][0][0]["content"], "my \"key\" is [REDACTED]");
    assert!(api.get("/reset_data").text == "Reset successful" && files(&desk).is_empty());

    let guarded = super::api(&desk, "--queue other --token open-sesame");
    assert_eq!([guarded.get("/info").status, guarded.get("/open-sesame/info").status], [401, 200]);
}
