//! The tools for trajectories, datasets and environments.

use super::*;

#[test]
fn an_agent_finds_and_rates_as_an_agent_and_exports_what_it_rated() {
    let desk = Desk::for_agents();
    let chat = |asked: &str| json!({ "messages": [{ "role": "user", "content": asked }, says("yes")] });
    desk.write("chats.jsonl", &format!("{}\n{}\n", chat("say blue"), chat("say red")));
    desk.run("import chats.jsonl").ok();
    let mut agent = desk.connect();
    let found = agent.ok("search_trajectories", json!({ "search": "blue", "rating": "unrated" }), "");
    let id = found["trajectories"][0]["id"].clone();
    assert_eq!(found["count"], 1);
    agent.ok("rate_trajectory", json!({ "id": id, "rating": "good", "note": "short" }), "");
    let rater = agent.ok("read_trajectory", json!({ "id": id }), "turns")["ratings"][0]["rater"].take();
    assert_eq!(rater, json!({ "kind": "judge", "name": "agent" }));

    let preview = agent.ok("preview_dataset", json!({ "source": "kto" }), "");
    assert!(preview["count"] == 1 && preview["rows"][0].to_string().contains("say blue"), "{preview}");
    let exported = agent.ok("export_dataset", json!({ "format": "openai", "rating": "good" }), "");
    assert_eq!(desk.lines(exported["output"].as_str().unwrap()).len(), 1);
    assert_eq!(agent.ok("improve", json!({ "dry_run": true }), "result")["running"], false);
}

#[test]
fn what_an_agent_may_have_written_runs_only_with_the_owners_consent_and_within_their_limits() {
    let desk = Desk::for_agents();
    desk.run("config unset steps").ok();
    let mut agent = desk.connect();
    let example = agent.ok("scaffold_environment", json!({ "name": "mine" }), "")["content"].take();
    assert_eq!(agent.ok("read_environment", json!({ "name": "mine" }), "")["content"], example);
    agent.select("mine");

    let own = "items: [say one]\nrewards: [{word_limit: 1}]\ntrain: {steps: 99999, max_length: 77}\n";
    let mut write = |name: &str| agent.call("scaffold_environment", json!({ "name": name, "content": own }));
    assert!(write("mine")["file_path"].as_str().unwrap().ends_with("drafts/mine.yaml"));
    assert_eq!(fs::read_to_string(desk.path("home/environments/mine.yaml")).unwrap(), example);
    desk.run("config set mcp.allow_agent_code true").ok();
    assert!(write("mine")["file_path"].as_str().unwrap().ends_with("environments/mine.yaml"));
    write("adopted");
    desk.write(
        "home/environments/adopted.yaml",
        &format!(
            "{own}# the owner's edit
"
        ),
    );
    for (name, why) in [("yes", "exists already"), ("adopted", "exists already"), ("../up", "a name has")] {
        assert!(write(name)["error"].as_str().unwrap().contains(why), "{name}");
    }
    assert_eq!(agent.ok("check_environment", json!({ "name": "mine" }), "rollouts")["training"], 1);
    let preview = agent.ok("preview_dataset", json!({ "source": "mine" }), "");
    assert_eq!(preview["rows"][0]["prompt"][0]["content"], "say one");
    let config = agent.edit("kl", json!(0.1));
    assert_eq!(json!([config["steps"], config["max_length"]]), json!([100, null]));

    desk.run("config unset mcp.allow_agent_code").ok();
    desk.write(
        "dropped.py",
        &format!(
            "open('ran', 'w')
{CLASS}"
        ),
    );
    agent.refused("start_training", json!({}), "mcp.allow_agent_code");
    for name in ["mine", "dropped"] {
        for tool in ["select_environment", "check_environment", "preview_dataset"] {
            agent.refused(tool, json!({ "name": name, "source": name }), "mcp.allow_agent_code");
        }
    }
    assert!(!desk.path("ran").exists());
}

#[test]
fn edits_made_at_once_all_stand_and_a_key_saved_meanwhile_is_redacted() {
    let desk = Desk::for_agents();
    let mut agent = desk.connect();
    agent.select("yes");
    let fields = ["seed", "kl", "patience", "refill_rounds"];
    for (id, field) in (10..).zip(fields) {
        let params = json!({ "name": "rl_edit_config", "arguments": { "field": field, "value": 7 } });
        agent.send(json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }));
    }
    assert_eq!((&mut agent.replies).lines().take(fields.len()).count(), fields.len());
    let config = agent.edit("temperature", json!(1));
    assert!(fields.iter().all(|field| config[field].as_f64() == Some(7.0)), "{config}");

    desk.write(
        "home/environments/told.yaml",
        &format!(
            "rewards: [] # {KEY}
"
        ),
    );
    desk.run(&format!("config set MY_API_KEY {KEY}")).ok();
    assert_eq!(
        agent.ok("read_environment", json!({ "name": "told" }), "")["content"],
        "rewards: [] # [REDACTED]
"
    );
}
