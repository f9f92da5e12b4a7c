//! `config`.

use super::*;

#[test]
fn a_setting_is_checked_and_the_rest_of_the_file_is_kept() {
    let desk = Desk::new();
    desk.write("home/config.yaml", "# my own\nmodel: model\n");
    for line in [
        "steps 7",
        "max-tokens 6",
        "lr 1e-2",
        "name 123",
        "mcp.allow_force true",
        "serve.port 9",
        "gate.guards [tickets]",
    ] {
        desk.run(&format!("config set {line}")).ok();
    }
    let text = fs::read_to_string(desk.path("home/config.yaml")).unwrap();
    assert!(text.starts_with("# my own\nmodel: model\nsteps: 7\n"), "{text}");
    for (line, why) in [
        ("steps many", "expected a whole number"),
        ("stepz 1", "did you mean `steps`?"),
        ("rank 0", "from 1"),
        ("mcp.allow_force perhaps", "boolean"),
        ("serve.port -1", "port"),
        ("serve.port 99999", "serve.port is 99999"),
        ("gate.guard a", "guards"),
        ("nowhere.x 1", "there are: api"),
        ("steps", "give a value"),
        ("stepz null", "config unset"),
        ("serve.upstream https://me:hunter2hunter2@example.com/v1", "secret"),
    ] {
        desk.run(&format!("config set {line}")).fails(2, &[why]);
    }
    assert_eq!(fs::read_to_string(desk.path("home/config.yaml")).unwrap(), text);
    let run = desk.run("train grpo yes.jsonl --reward exact").ok();
    assert_eq!(json!([run["planned_steps"], run["adapter"]]), json!([7, "123"]));
    assert!(desk.run("config unset steps").ok()["settings"]["steps"].is_null());

    desk.write(
        "home/config.yaml",
        "steps: many\nuse_wandb: true\nmcp:\n  base_url: http://a/v1\n  key_env: A\n",
    );
    ["set steps 3", "unset wandb"].iter().for_each(|line| _ = desk.run(&format!("config {line}")).ok());
    let settings = desk.run("config set mcp.base_url http://b/v1").ok()["settings"].take();
    assert_eq!(settings, json!({ "steps": 3, "mcp": { "base_url": "http://b/v1" } }));

    desk.write("home/config.yaml", "{steps: 1}");
    desk.run("config set rank 4").fails(2, &["edit it by hand"]);
}

#[test]
fn a_key_is_read_from_standard_input_and_never_shown() {
    let desk = Desk::new();
    desk.write("home/.env", "# mine\nexport HF_TOKEN=old\nOTHER=1\n");
    desk.write("key", "hf_new$and#odd\n");
    let shown =
        Outcome::of(desk.command("config set HF_TOKEN").stdin(fs::File::open(desk.path("key")).unwrap()))
            .ok();
    assert!(shown["keys"] == json!(["HF_TOKEN", "OTHER"]) && !desk.text("config show").contains("hf_new"));
    assert_eq!(
        fs::read_to_string(desk.path("home/.env")).unwrap(),
        "# mine\nOTHER=1\nHF_TOKEN='hf_new$and#odd'\n"
    );
    assert_eq!(desk.run("config unset HF_TOKEN").ok()["keys"], json!(["OTHER"]));
    desk.run("config set HF_TOKEN").fails(2, &["one line"]);
}

#[test]
fn a_models_folder_is_found_from_any_other() {
    let desk = Desk::new();
    desk.run("config set model model").ok();
    let line = format!("eval {} --reward exact --max-tokens 2", desk.path("yes.jsonl").display());
    assert!(Outcome::of(desk.command(&line).current_dir("/")).ok()["n"].as_u64() > Some(0));
}

#[test]
fn keys_are_read_however_they_were_saved_or_doctor_says_why_not() {
    let desk = Desk::new();
    desk.write("home/.env", "NOTE=it's\nOTHER=two words\n");
    fs::write(desk.path("key"), utf16("hf_new\r\n")).unwrap();
    let set =
        Outcome::of(desk.command("config set HF_TOKEN").stdin(fs::File::open(desk.path("key")).unwrap()));
    assert_eq!(set.ok()["keys"], json!(["HF_TOKEN", "NOTE", "OTHER"]));
    assert!(fs::read_to_string(desk.path("home/.env")).unwrap().ends_with("\nHF_TOKEN='hf_new'\n"));

    desk.write("home/.env", "PK\u{3}\u{4}\0\0");
    let checks = desk.run("doctor").json["checks"].take();
    let keys = checks.as_array().unwrap().iter().find(|it| it["name"] == "keys").unwrap();
    assert!(keys["status"] == "failed" && keys["detail"].as_str().unwrap().contains(".env"), "{keys}");
}

#[test]
fn a_missing_file_is_named_once() {
    let failure = Desk::new().run("train sft --config nope.yaml").fails(2, &[]).to_string();
    assert_eq!(["nope.yaml", "check the path"].map(|words| failure.matches(words).count()), [1, 1]);
}
