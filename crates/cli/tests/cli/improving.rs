//! `improve`, on ratings of a scripted upstream's replies.

use clotho_remote::mock::{Response, Server};

use super::*;
use crate::gate::{ask, said};
use crate::judging::eventually;
use crate::offline::prompts;
use crate::proxy::Served;
use crate::resuming::signal;

/// An agent whose upstream says `yes` to prompts that end in `one`, and `no` to the others. As a judge, it
/// likes `yes`.
struct Shop {
    desk: Desk,
    served: Served,
    upstream: Server,
}

impl Shop {
    fn open() -> Self {
        let upstream = Server::start(|request| {
            let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            let asked =
                body["messages"].as_array().and_then(|it| it.last()?["content"].as_str()).unwrap_or_default();
            let content = match asked {
                _ if asked.contains(r#""role":"assistant","text":"yes""#) => "Verdict: good",
                _ if asked.contains("<conversation>") => "Verdict: bad",
                _ if asked.ends_with("one") => "yes",
                _ => "no",
            };
            let choice =
                json!({ "message": { "role": "assistant", "content": content }, "finish_reason": "stop" });
            Response::new(200, json!({ "model": "big", "choices": [choice] }).to_string())
        });
        let (desk, upstream) = (Desk::new(), upstream.unwrap());
        desk.write("home/config.yaml", &fs::read_to_string(desk.path("tiny.yaml")).unwrap());
        Self { served: Served::start(&desk, &format!("--upstream {}/v1", upstream.url)), desk, upstream }
    }

    /// Rates `yes` good and `no` bad, for these of 200 prompts.
    fn rate(&self, range: std::ops::Range<usize>, corrects: bool) {
        let prompts = Vec::from_iter(prompts().flat_map(|it| [format!("{it} two"), format!("{it} one")]));
        for prompt in &prompts[range] {
            let body = json!({ "model": "big", "messages": [{ "role": "user", "content": prompt }] });
            let reply = self.served.post("/v1/chat/completions", body);
            let is_good = said(&reply.ok()) == "yes";
            let feedback = json!({
                "id": reply.header("x-clotho-turn"),
                "rating": if is_good { "good" } else { "bad" },
                "correction": (corrects && !is_good).then_some("yes"),
            });
            self.served.post("/v1/feedback", feedback).ok();
        }
    }

    fn choose_yes(&self) -> usize {
        let mut made = 0;
        while let Value::Object(pair) = self.served.get("/ui/api/pair").ok() {
            assert!(!json!(pair).to_string().contains("improved"), "{pair:?}");
            let liked =
                pair["sides"].as_array().unwrap().iter().find(|it| it.to_string().contains("<p>yes</p>"));
            let chosen = liked.map(|side| &side["turn"]);
            self.served
                .post(&format!("/ui/api/pairs/{}/choice", pair["id"]), json!({ "chosen": chosen }))
                .ok();
            made += 1;
        }
        made
    }
}

#[test]
fn corrections_become_a_live_model_once_and_the_upstream_keeps_its_traffic() {
    let shop = Shop::open();
    shop.rate(0..200, true);
    let desk = &shop.desk;
    let plan = desk.run("improve --dry-run").ok()["plan"].take();
    assert!(
        plan["training"]["method"] == "sft" && plan["training"]["estimate"]["seconds"].as_f64() > Some(0.0)
    );
    assert!(desk.text("improve --dry-run").contains("SFT, because"));
    assert!(!desk.path("home/runs").exists() && !desk.path("home/improve.json").exists());

    let turn = desk.run("improve --reward exact").ok();
    assert_eq!((desk.live(), &turn["decision"]["evidence"]["after"]), (json!("improved-1"), &json!(1.0)));
    let upstream = &turn["upstream"];
    assert!(upstream["models"] == json!(["big"]) && upstream["before"].as_f64() < upstream["after"].as_f64());
    assert!(upstream["switch"].as_str().unwrap().contains("clotho/live"));
    assert_eq!(said(&ask(&shop.served, "say two two")), "no");
    assert_eq!(desk.run("improve").ok()["plan"]["action"], "nothing");

    let learned = desk.run("adapter show improved-1").ok()["learned_from"]["trajectories"][0].take();
    desk.learn("sft --data yes.jsonl --model live --steps 1 --no-eval --name child").ok();
    assert_eq!(
        desk.run(&format!("forget {}", learned.as_str().unwrap())).ok()["adapters"],
        json!([
            { "name": "child", "inherited": true, "live": false },
            { "name": "improved-1", "inherited": false, "live": true },
        ])
    );
}

#[test]
fn thumbs_alone_lead_to_kto_and_blind_choices_that_nothing_trains_on() {
    let shop = Shop::open();
    shop.rate(0..200, false);
    let waiting = shop.desk.run("improve --epochs 3");
    let decision = &waiting.json["decision"];
    assert_eq!((waiting.status, &waiting.json["run"]["method"]), (3, &json!("kto")));
    assert_eq!((&decision["cause"], &decision["examples"]), (&json!("waiting"), &json!([])));
    assert_eq!(json!(shop.choose_yes()), decision["evidence"]["waiting"]);

    let turn = shop.desk.run("improve").ok();
    assert_eq!(
        (&turn["run"], &turn["decision"]["evidence"]["scorer"]),
        (&Value::Null, &json!("blind choices"))
    );
    assert_eq!(turn["plan"]["feedback"], waiting.json["plan"]["feedback"]);
    assert_eq!(shop.desk.live(), "improved-1");
}

#[test]
fn a_judge_can_decide_and_forgetting_a_prompt_erases_its_evidence() {
    let shop = Shop::open();
    shop.rate(0..200, true);
    let config = fs::read_to_string(shop.desk.path("tiny.yaml")).unwrap();
    let judge = format!("judge:\n  model: big\n  base_url: {}/v1\ngate:\n  judge: true\n", shop.upstream.url);
    shop.desk.write("home/config.yaml", &(config + &judge));
    let decision = shop.desk.run("improve").ok()["decision"].take();
    assert_eq!(
        (&decision["evidence"]["scorer"], &decision["evidence"]["after"]),
        (&json!("the judge"), &json!(1.0))
    );

    let prompt = &decision["examples"][0]["prompt"];
    let all = shop.desk.run("list --limit 200").ok();
    let id = &all.as_array().unwrap().iter().find(|it| it["title"] == *prompt).unwrap()["id"];
    assert_eq!(shop.desk.run(&format!("forget {}", id.as_str().unwrap())).ok()["adapters"], json!([]));
    let shown = shop.desk.run("adapter history").ok()[0]["examples"].take();
    assert_eq!(shown.as_array().unwrap()[..], decision["examples"].as_array().unwrap()[1..]);
}

#[test]
fn too_little_feedback_is_explained_with_counts() {
    let shop = Shop::open();
    shop.desk.run("improve").fails(2, &["no usable ratings", "0 good, 0 bad"]);
    shop.rate(0..1, false);
    shop.desk.run("improve").fails(2, &["bad ratings alone", "1 bad"]);
    shop.rate(2..30, true);
    let turn = shop.desk.run("improve --reward exact");
    assert_eq!((turn.status, &turn.json["decision"]["cause"]), (3, &json!("too_little")));
    assert!(turn.json["decision"]["next"].as_str().unwrap().contains("One prompt in ten is held out"));
    assert_eq!(shop.desk.live(), Value::Null);
}

#[test]
fn watching_waits_for_ratings_and_keeps_a_second_improve_out() {
    let shop = Shop::open();
    let mut command = shop.desk.command("improve --watch --every 0.05 --min-new 170 --reward exact --json");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| shop.desk.path("home/improve.lock").exists());
    shop.rate(0..100, true);
    shop.desk.run("improve").fails(2, &["another `clotho improve`"]);
    assert!(!shop.desk.path("home/runs").exists());
    shop.rate(100..200, true);
    eventually(|| shop.desk.live() == "improved-1");
    signal(&child, "INT");
    let report: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(report["turns"][0]["decision"]["outcome"], "promoted");
}

#[test]
fn the_page_starts_a_turn_shows_its_evidence_and_rolls_it_back() {
    let shop = Shop::open();
    shop.rate(0..200, true);
    let served = &shop.served;
    served.post("/ui/api/improve", json!({ "dry_run": false })).ok();
    eventually(|| served.get("/ui/api/improve").ok()["job"]["running"] == false);
    let gate = served.get("/ui/api/gate").ok();
    assert_eq!(gate["decisions"][0]["evidence"]["scorer"], "held-out corrections", "{gate}");
    assert_eq!(gate["live"]["adapter"], "improved-1", "{gate}");
    assert_eq!(served.post("/ui/api/rollback", json!({})).ok()["outcome"], "rolled_back");
    served.post("/ui/api/rollback", json!({})).fails(400, "nothing to roll back");
}
