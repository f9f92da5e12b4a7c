use clotho_remote::RepoKind;
use clotho_remote::mock::MockHub;

use super::*;

/// Puts a sharded model on a mock hub, as `tiny/model`.
fn publish(desk: &Desk, hub: &MockHub) {
    fs::create_dir(desk.path("sharded")).unwrap();
    Tiny { shards: 3, ..Tiny::default() }.write(&desk.path("sharded")).unwrap();
    let files = fs::read_dir(desk.path("sharded")).unwrap().flatten();
    let files = files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()));
    hub.add(RepoKind::Model, "tiny/model", files);
}

fn train_online(desk: &Desk, hub: &MockHub) -> Outcome {
    let mut command = desk.command(&format!("{TRAIN} --model tiny/model --steps 2 --name fetched"));
    Outcome::of(command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", hub.endpoint()))
}

#[test]
fn a_downloaded_model_trains_as_its_folder_does_and_then_works_offline() {
    let (desk, hub) = (Desk::new(), MockHub::start());
    publish(&desk, &hub);
    let run = train_online(&desk, &hub).ok();
    desk.train("--steps 2 --name local").ok();
    assert!(desk.weights("fetched") == desk.weights("local"));
    assert_eq!(desk.run("adapter show fetched").ok()["base_revision"].as_str().unwrap().len(), 40);
    let score = desk.run("eval yes.jsonl --reward exact --config tiny.yaml --model fetched").ok();
    assert_eq!(score["success"], run["after"]["success"]);
}

#[test]
fn a_gated_model_asks_for_a_token_and_takes_it_from_the_env_file() {
    let (desk, hub) = (Desk::new(), MockHub::start());
    publish(&desk, &hub);
    hub.gate(RepoKind::Model, "tiny/model", "hf_secret");
    train_online(&desk, &hub).fails(2, &["gated", "HF_TOKEN"]);
    assert!(!desk.path("home").exists());
    desk.write("home/.env", "HF_TOKEN=hf_secret\r\n");
    assert!(!train_online(&desk, &hub).ok().to_string().contains("hf_secret"));
}
