//! A network and a server that misbehave, played by a relay in front of the real routes.

use std::sync::{Arc, Mutex};

use clotho_remote::mock::{Request, Response, Server};
use reqwest::blocking::Client;

use super::*;
use crate::atropos::training::send_batch;
use crate::atropos::{Job, api};
use crate::resuming::signal;

const RUN: &str = "train sft --data yes.jsonl --steps 6 --checkpoint-every 2 --no-eval --backend tinker";

struct Relay {
    server: Server,
    /// Each request's route, in order.
    routes: Arc<Mutex<Vec<String>>>,
}

/// A request at the relay.
struct Seen<'a> {
    route: &'a str,
    /// Among those to its route, from 1.
    nth: usize,
    request: &'a Request,
    pass_on: &'a dyn Fn() -> Response,
}

impl Relay {
    fn start(cluster: &Cluster, answer: impl Fn(Seen<'_>) -> Response + Send + Sync + 'static) -> Self {
        let (url, routes) = (cluster.served.url.clone(), Arc::new(Mutex::new(Vec::new())));
        let (log, client) =
            (Arc::clone(&routes), Client::builder().no_proxy().tls_certs_only([]).build().unwrap());
        let server = Server::start(move |request| {
            let route = request.path.rsplit('/').next().unwrap();
            let nth = {
                let mut log = log.lock().unwrap();
                log.push(route.to_owned());
                log.iter().filter(|other| *other == route).count()
            };
            let pass_on = || {
                let kind =
                    if route == "forward_backward" { "application/x-protobuf" } else { "application/json" };
                let sent = client.request(request.method.parse().unwrap(), format!("{url}{}", request.path));
                let reply = sent.header("content-type", kind).body(request.body.clone()).send().unwrap();
                let (status, kind) =
                    (reply.status().as_u16(), reply.headers()["content-type"].to_str().unwrap().to_owned());
                Response::new(status, reply.bytes().unwrap()).header("content-type", kind)
            };
            answer(Seen { route, nth, request: &request, pass_on: &pass_on })
        });
        Self { server: server.unwrap(), routes }
    }

    fn run(&self, cluster: &Cluster, line: &str) -> Outcome {
        Outcome::of(&mut cluster.command(&self.server.url, line))
    }

    fn count(&self, route: &str) -> usize {
        self.routes.lock().unwrap().iter().filter(|other| *other == route).count()
    }
}

fn refusal(status: u16) -> Response {
    Response::new(status, r#"{"detail": "not now"}"#).header("retry-after", 0)
}

impl Cluster {
    /// Also its losses.
    fn straight(&self) -> (Vec<u8>, Vec<Option<f64>>) {
        self.result(&self.run(&format!("{RUN} --name straight")).ok())
    }

    fn result(&self, run: &Value) -> (Vec<u8>, Vec<Option<f64>>) {
        (self.desk.weights(run["adapter"].as_str().unwrap()), series(run, "train/loss"))
    }
}

#[test]
fn a_step_is_one_pass_and_is_sent_with_the_update_and_the_next_sampler() {
    let cluster = Cluster::new();
    let relay = Relay::start(&cluster, |seen| (seen.pass_on)());
    relay.run(&cluster, &format!("{GRPO} --steps 3 --no-eval --backend tinker")).ok();
    let routes = relay.routes.lock().unwrap().join(" ").replace(" session_heartbeat", "");
    assert_eq!(
        routes.matches("retrieve_future forward_backward optim_step save_weights_for_sampler").count(),
        3
    );
    // Besides the steps': the probe twice, the model's signature, and the trial before the checkpoint.
    assert_eq!(relay.count("forward_backward"), 3 + 4);
    assert!(routes.ends_with("unload_model finish"), "{routes}");
}

#[test]
fn a_bad_key_fails_at_once_and_is_not_repeated() {
    let cluster = Cluster::new();
    let relay =
        Relay::start(&cluster, |seen| Response::new(401, format!("no such key as {:?}", seen.request.token)));
    let outcome = Outcome::of(cluster.command(&relay.server.url, RUN).env("TINKER_API_KEY", "tml-mistyped"));
    assert!(!outcome.stderr.contains("mistyped"), "{}", outcome.stderr);
    outcome.fails(2, &["401", "TINKER_API_KEY"]);
    assert_eq!(relay.routes.lock().unwrap().len(), 1);
    assert!(!cluster.desk.path("home/runs").exists());
}

#[test]
fn a_key_opens_a_server_that_has_a_token_and_its_downloads() {
    let mut cluster = Cluster::new();
    cluster.served = Cluster::serve(&cluster.desk, "--port 0 --token tml-0123456789");
    cluster.run(RUN).fails(2, &["401", "set TINKER_API_KEY"]);
    cluster.desk.write("home/.env", "TINKER_API_KEY=tml-0123456789\n");
    assert!(!cluster.run(RUN).ok().to_string().contains("0123456789"));
}

#[test]
fn refusals_before_and_after_the_work_are_retried_and_change_nothing() {
    let cluster = Cluster::new();
    let relay = Relay::start(&cluster, |seen| match seen.nth % 4 {
        1 => refusal(429),
        2 => ((seen.pass_on)(), refusal(503)).1,
        _ => (seen.pass_on)(),
    });
    let outcome = relay.run(&cluster, RUN);
    assert!(!outcome.stderr.contains("goes back"), "{}", outcome.stderr);
    assert!(cluster.result(&outcome.ok()) == cluster.straight());
    assert!(relay.count("optim_step") >= 12);
}

#[test]
fn where_a_server_would_apply_a_step_twice_the_run_reloads_its_checkpoint() {
    let cluster = Cluster::new();
    let straight = cluster.straight();
    for (failing, back_to, name) in [(1, 0, "early"), (4, 2, "late")] {
        let (bodies, twice) = (Mutex::new(Vec::new()), Arc::new(Mutex::new(Vec::new())));
        let repeated = Arc::clone(&twice);
        let relay = Relay::start(&cluster, move |Seen { route, nth, request, pass_on }| {
            if !["forward_backward", "optim_step"].contains(&route) {
                return pass_on();
            } else if bodies.lock().unwrap().contains(&request.body) {
                repeated.lock().unwrap().push(route.to_owned());
                return Response::new(200, r#"{"request_id": "another"}"#);
            }
            bodies.lock().unwrap().push(request.body.clone());
            let answer = pass_on();
            if (route, nth) == ("optim_step", failing) { refusal(502) } else { answer }
        });
        let outcome = relay.run(&cluster, &format!("{RUN} --name {name}"));
        assert!(outcome.stderr.contains(&format!("goes back to step {back_to}")), "{}", outcome.stderr);
        assert!(cluster.result(&outcome.ok()) == straight);
        assert_eq!(
            *twice.lock().unwrap(),
            ["forward_backward"; 2],
            "only each session's probe is sent twice"
        );
    }
}

#[test]
fn a_server_that_keeps_losing_a_step_ends_the_run_which_resumes_after_a_restart() {
    let mut cluster = Cluster::new();
    let straight = cluster.straight();
    let relay = Relay::start(&cluster, |seen| match (seen.route, seen.nth) {
        ("optim_step", 4..) => Response::new(200, r#"{"request_id": "forgotten"}"#),
        _ => (seen.pass_on)(),
    });
    relay.run(&cluster, RUN).fails(1, &["410", "Continue from step 2"]);
    assert_eq!(relay.count("create_session"), 4);
    cluster.served = Cluster::serve(&cluster.desk, "--port 0");
    cluster.run("run resume --backend local").fails(2, &["drop --backend"]);
    assert!(cluster.result(&cluster.run("run resume").ok()) == straight);
}

#[test]
fn a_run_that_is_killed_or_interrupted_with_a_step_under_way_resumes_to_the_same_weights() {
    let cluster = Cluster::new();
    let straight = cluster.straight();
    for name in ["KILL", "INT"] {
        let (arrived, arrival) = std::sync::mpsc::sync_channel(0);
        let relay = Relay::start(&cluster, move |seen| {
            let answer = (seen.pass_on)();
            // The second send holds the answer back until the signal has been sent.
            (0..2)
                .filter(|_| (seen.route, seen.nth) == ("optim_step", 3))
                .for_each(|_| arrived.send(()).unwrap());
            answer
        });
        let mut command = cluster.command(&relay.server.url, &format!("{RUN} --name {name}"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        arrival.recv().unwrap();
        signal(&child, name);
        arrival.recv().unwrap();
        assert!(!child.wait().unwrap().success());
        assert!(cluster.result(&cluster.run("run resume").ok()) == straight, "{name}");
    }
}

/// As the hosted service's newer clients expect it.
#[test]
fn a_server_may_trade_the_key_for_a_token_pause_and_give_external_weights_only() {
    let cluster = Cluster::new();
    let relay = Relay::start(&cluster, |seen| match (seen.route, seen.nth, seen.request.token.as_deref()) {
        ("config", _, Some("tml-key")) => Response::new(200, r#"{"pjwt_auth_enabled": true}"#),
        ("token", nth, Some("tml-key")) => {
            Response::new(200, json!({ "jwt": format!("jwt{nth}") }).to_string())
        }
        ("optim_step", 3, Some("jwt1")) | (_, _, Some("tml-key") | None) => refusal(401),
        ("retrieve_future", 5, _) => Response::new(408, r#"{"queue_state": "paused_capacity"}"#),
        ("archive", ..) => refusal(404),
        _ => (seen.pass_on)(),
    });
    let outcome = Outcome::of(cluster.command(&relay.server.url, RUN).env("TINKER_API_KEY", "tml-key"));
    assert!(outcome.stderr.contains("paused our requests (capacity)"), "{}", outcome.stderr);
    assert!(cluster.result(&outcome.ok()) == cluster.straight());
    assert_eq!([relay.count("token"), relay.count("external_weights_urls")], [2, 1]);
}

#[test]
fn a_lost_checkpoint_is_a_reload_too() {
    let cluster = Cluster::new();
    let relay = Relay::start(&cluster, |seen| match (seen.route, seen.nth) {
        ("save_weights", 2) => Response::new(200, r#"{"request_id": "forgotten"}"#),
        _ => (seen.pass_on)(),
    });
    let outcome = relay.run(&cluster, RUN);
    assert!(outcome.stderr.contains("goes back to step 2"), "{}", outcome.stderr);
    assert!(cluster.result(&outcome.ok()) == cluster.straight());
}

#[test]
fn a_fed_run_takes_its_batches_again_after_a_reload_and_names_a_temperature_that_it_cannot_use() {
    let cluster = Cluster::new();
    let api = api(&cluster.desk, "");
    let line = format!("train grpo --api {} --port 0 --batch-size 4 --checkpoint-every 2", api.url);
    let fed = |url: &str, flags: &str, send: &dyn Fn()| {
        let run = Job::spawn(&mut cluster.command(url, &format!("{line} {flags}")));
        run.says("Ctrl-C stops it");
        send();
        run.finish()
    };
    let five = || (1..=5).for_each(|step| send_batch(&api, step));
    let local = fed(&cluster.served.url, "--steps 5", &five).ok();
    let relay = Relay::start(&cluster, |seen| match (seen.route, seen.nth) {
        ("optim_step", 4) => Response::new(200, r#"{"request_id": "forgotten"}"#),
        _ => (seen.pass_on)(),
    });
    let there = fed(&relay.server.url, "--steps 5 --backend tinker", &five).ok();
    assert_eq!(relay.count("create_session"), 2);
    assert_eq!(series(&there, "reward/mean"), series(&local, "reward/mean"));
    assert!(cluster.result(&there).0 == cluster.result(&local).0);

    let warm = json!({
        "tokens": vec![[1, 6]; 4], "masks": vec![[-100, 6]; 4], "scores": [1, 0, 1, 0], "generation_params": { "temperature": 0.5 },
    });
    fed(&cluster.served.url, "--steps 1 --backend tinker", &|| {
        _ = api.post("/scored_data", warm.clone()).ok()
    })
    .fails(1, &["no group could be used", "sampled at 0.5"]);
}
