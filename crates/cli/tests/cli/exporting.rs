//! `export`, and importing what it wrote.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use clotho_remote::mock::{MockHub, WRITER};
use serde_json::{Value, json};

use crate::{Desk, Outcome};

impl Desk {
    pub fn run_at_hub(&self, hub: &MockHub, token: &str, line: &str) -> Outcome {
        let mut command = self.command(line);
        Outcome::of(
            command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", hub.endpoint()).env("HF_TOKEN", token),
        )
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

fn rows(desk: &Desk, flags: &str) -> Vec<Value> {
    let text = desk.text(&format!("export --output - {flags}"));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn columns(rows: &[Value], names: &[&str]) -> Value {
    rows.iter().map(|row| Value::from_iter(names.iter().map(|name| row[name].clone()))).collect()
}

fn said(role: &str, content: &str) -> Value {
    json!([{ "role": role, "content": content }])
}

#[test]
fn conversations_read_back_from_every_form_and_add_nothing_at_home() {
    let desk = Desk::with_hermes("0.19");
    let tool = |name: &str, argument: &str| json!({ "name": name, "description": "d", "parameters": { "properties": { argument: { "type": "string" } } } });
    desk.write("tools.json", &json!([tool("terminal", "command"), tool("read_file", "path")]).to_string());
    desk.import("hermes --tools tools.json");
    let kept =
        |desk| columns(&rows(desk, "--format openai"), &["messages", "tools", "model", "tags", "timestamp"]);
    let original = kept(&desk);
    assert_eq!(original[1][1][1]["function"], tool("read_file", "path"));

    for file in ["sharegpt.jsonl", "sharegpt.parquet", "openai.jsonl", "openai.parquet"] {
        let format = file.split_once('.').unwrap().0;
        assert_eq!(desk.run(&format!("export --format {format} --output {file}")).ok()["rows"], 4);
        assert_eq!(fs::metadata(desk.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(desk.import(file), [0, 0, 4, 0], "{file}");

        let elsewhere = Desk::new();
        fs::copy(desk.path(file), elsewhere.path(file)).unwrap();
        elsewhere.import(file);
        let copied = columns(
            &rows(&elsewhere, "--format openai"),
            &["messages", "tools", "model", "tags", "timestamp"],
        );
        assert_eq!(copied, original, "{file}");
    }
}

#[test]
fn preferences_labels_and_corrections_come_out_in_trls_form() {
    let desk = Desk::new();
    desk.write("pairs.csv", "prompt,chosen,rejected\nSky?,Blue,Green\n");
    desk.write("labels.csv", "prompt,completion,label\nSum?,5,no\nSea?,Salt,yes\n");
    desk.import("pairs.csv labels.csv");
    desk.run("rate 2 bad --correction 4").ok();

    let (user, assistant) = (|text| said("user", text), |text| said("assistant", text));
    let pairs = json!([
        [user("Sky?"), assistant("Blue"), assistant("Green")],
        [user("Sum?"), assistant("4"), assistant("5")],
    ]);
    let labels = json!([
        [user("Sum?"), assistant("5"), false],
        [user("Sum?"), assistant("4"), true],
        [user("Sea?"), assistant("Salt"), true],
    ]);
    let forms = [
        ("dpo", ["prompt", "chosen", "rejected"], pairs),
        ("kto", ["prompt", "completion", "label"], labels),
    ];
    for (format, names, expected) in forms {
        assert_eq!(columns(&rows(&desk, &format!("--format {format}")), &names), expected);
        let (elsewhere, file) = (Desk::new(), desk.path("rows.parquet"));
        desk.run(&format!("export --format {format} --output rows.parquet")).ok();
        fs::copy(file, elsewhere.path("rows.parquet")).unwrap();
        elsewhere.import("rows.parquet");
        assert_eq!(columns(&rows(&elsewhere, &format!("--format {format}")), &names), expected);
    }
}

#[test]
fn filters_choose_the_rows_and_good_ones_stop_where_the_rating_did() {
    let desk = Desk::with_hermes("0.19");
    desk.import("hermes yes.jsonl");
    let first_turn = desk.run("show 1").ok()["turns"][0]["id"].as_str().unwrap().to_owned();
    desk.run(&format!("rate {first_turn} good")).ok();
    desk.run("rate 2 good").ok();
    desk.run("rate 3 bad").ok();
    let lengths = |filters| {
        let rows = rows(&desk, &format!("--format openai {filters}"));
        Vec::from_iter(rows.iter().map(|row| row["messages"].as_array().unwrap().len()))
    };
    assert_eq!(lengths("--rating good"), [3, 8]);
    assert_eq!(lengths("--tag telegram"), [5]);
    for filters in ["--source hermes", "--model example/demo-8b", "--until 2026-06-01"] {
        assert_eq!(lengths(filters), [5, 8, 5, 13], "{filters}");
    }
    desk.run("export --recipe trl --format sft --model Qwen/Qwen3-0.6B --output r")
        .fails(2, &["--base-model"]);
}

#[test]
fn turns_are_chosen_by_their_own_ratings_in_any_order() {
    for order in [[0, 1], [1, 0]] {
        let desk = Desk::new();
        let row = json!({ "history": [["2+2", "4"]], "prompt": "3+3", "completion": "7" });
        desk.write("sums.jsonl", &row.to_string());
        desk.import("sums.jsonl");
        let turns = desk.run("show 1").ok()["turns"].clone();
        for at in order {
            let verdict = ["good", "bad --correction 6"][at];
            desk.run(&format!("rate {} {verdict}", turns[at]["id"].as_str().unwrap())).ok();
        }
        let kto = |filter| columns(&rows(&desk, &format!("--format kto {filter}")), &["completion"]);
        assert_eq!(kto("--rating good"), json!([[said("assistant", "4")], [said("assistant", "6")]]));
        assert_eq!(kto("--rating bad"), json!([[said("assistant", "7")]]));
        assert_eq!(kto("--judge good"), json!([]));
        let good = rows(&desk, "--format openai --rating good");
        assert_eq!((good[0]["messages"].as_array().unwrap().len(), &good[0]["rated"]), (2, &json!("good")));
        assert_eq!(desk.run("list").ok()[0]["rating"], "bad");
    }
}

#[test]
fn a_failure_and_a_mask_outlast_the_judge_and_a_trip_through_a_file() {
    let failed = json!({
        "conversations": [{ "from": "human", "value": "Build" }, { "from": "gpt", "value": "I gave up." }],
        "completed": false,
    });
    let masked = json!({ "messages": [
        { "role": "user", "content": "France?" }, { "role": "assistant", "content": "London", "weight": 0 },
        { "role": "user", "content": "No." }, { "role": "assistant", "content": "Paris" },
    ]});
    let mut file = format!("{failed}\n{masked}\n");
    for _trip in 0..2 {
        let desk = Desk::new();
        desk.write("rows.jsonl", &file);
        desk.import("rows.jsonl");
        desk.run("judge").ok();
        let about = columns(&rows(&desk, "--format openai"), &["faults", "completed", "rated"]);
        assert_eq!(about, json!([["error", false, "bad"], ["", true, "good"]]));
        let good = rows(&desk, "--format openai --judge good");
        assert_eq!(columns(&good, &["messages"]), json!([[masked["messages"]]]));
        file = desk.text("export --format openai --output -");
    }
}

#[test]
fn an_export_of_nothing_says_why_and_leaves_no_stale_rows() {
    let desk = Desk::new();
    let export = |flags, why| {
        desk.write("out.jsonl", "earlier");
        let outcome = desk.run(&format!("export --output out.jsonl {flags}"));
        assert!(outcome.stderr.contains(why), "{}", outcome.stderr);
        assert_eq!(outcome.ok()["rows"], 0);
        assert_eq!(fs::read_to_string(desk.path("out.jsonl")).unwrap(), "");
    };
    export("--format openai", "the store is empty");
    desk.write("rows.csv", "prompt,completion\nKey?,It is [REDACTED]\n");
    desk.import("rows.csv");
    export("--format openai --tag absent", "matches the filters");
    export("--format dpo", "has a preference");
    export("--format kto", "has such a rating");
    desk.run("rate 1 good").ok();
    export("--format kto", "1 with a redacted secret");
}

#[test]
fn an_output_that_cannot_be_written_is_refused() {
    let desk = Desk::new();
    let cases =
        [("out.csv", ".parquet or .arrow"), ("absent/out.jsonl", "folder does not exist"), ("-", "--json")];
    for (output, phrase) in cases {
        desk.run(&format!("export --format openai --output {output}")).fails(2, &[phrase]);
    }
}

#[test]
fn a_push_sends_the_table_and_its_card_to_a_private_dataset() {
    let (desk, hub) = (Desk::with_hermes("0.19"), MockHub::start());
    desk.import("hermes");
    desk.write("README.md", "mine");
    let push = |token, flags| desk.run_at_hub(&hub, token, &format!("export --format sharegpt {flags}"));
    let done = push(WRITER, "--output rows.arrow --push acme/rows").ok();
    assert_eq!((&done["pushed"]["private"], hub.is_private("acme/rows")), (&json!(true), Some(true)));
    let files = [("README.md", "rows.card.md"), ("rows.arrow", "rows.arrow")];
    assert!(
        hub.files("acme/rows")
            == files.map(|(name, here)| (name.into(), fs::read(desk.path(here)).unwrap())).into()
    );
    let card = desk.read("rows.card.md");
    assert!(card.contains("path: [\"rows.arrow\"]") && card.contains("- Rows: 4\n"), "{card}");
    assert_eq!(desk.read("README.md"), "mine");
    desk.run("import rows.arrow").fails(2, &["an Arrow file"]);

    push(WRITER, "--output open.jsonl --push acme/open --public").ok();
    push(WRITER, "--output new.jsonl --push acme/open").fails(2, &["is public", "--public"]);
    push("", "--output new.jsonl --push acme/rows").fails(2, &["HF_TOKEN"]);
    assert!(!desk.path("new.jsonl").exists(), "refusals come before the work");
    push(WRITER, "--output open.jsonl --push acme/open --public --tag absent").fails(2, &["no rows"]);
    assert!(!hub.files("acme/open")["open.jsonl"].is_empty());
}

#[test]
fn a_recipe_has_the_replies_to_learn_in_its_trainers_form() {
    let desk = Desk::new();
    let talk = json!([
        { "role": "user", "content": "France?" }, { "role": "assistant", "content": "London", "weight": 0 },
        { "role": "user", "content": "No." }, { "role": "assistant", "content": "Paris" },
    ]);
    let garbled = json!({ "function": { "name": "f", "arguments": "{\"cut" } });
    let broken =
        json!([{ "role": "user", "content": "Go." }, { "role": "assistant", "tool_calls": [garbled] }]);
    desk.write(
        "rows.jsonl",
        &format!("{}\n{}\n", json!({ "messages": talk }), json!({ "messages": broken })),
    );
    desk.import("rows.jsonl");
    let first_row = |file| desk.read(file).lines().next().unwrap().parse::<Value>().unwrap();

    let done = desk.run("export --recipe trl --output trl").ok();
    assert_eq!((&done["rows"], &done["left_out"]["masked"]), (&json!(2), &json!(1)));
    let row = first_row("trl/train.jsonl");
    assert_eq!(
        (row["prompt"].as_array().unwrap().len(), &row["completion"]),
        (3, &said("assistant", "Paris"))
    );
    for default in ["\"Qwen/Qwen3-8B\"", "True", "32", "64", "8192", "0.0002", "3"] {
        assert!(desk.read("trl/train_trl.py").contains(&format!("default={default},")), "{default}");
    }

    let flags = "--recipe axolotl --format sharegpt --base-model a\"@@rank@@ --rank 8 --no-four-bit";
    let done = desk.run(&format!("export {flags} --output data/chats.jsonl")).ok();
    assert_eq!((&done["rows"], &done["left_out"]["failed"]), (&json!(1), &json!(1)));
    assert_eq!(first_row("data/chats.jsonl")["messages"], talk);
    let config = desk.read("data/axolotl.yaml");
    for line in [r#"base_model: "a\"@@rank@@""#, r#"  - path: "chats.jsonl""#, "lora_r: 8", "adapter: lora"] {
        assert!(config.lines().any(|it| it == line), "{line}");
    }

    desk.run("export --recipe trl --output trl").ok();
    desk.write("trl/train_trl.py", "edited");
    desk.run("export --recipe trl --output trl").fails(2, &["was edited"]);
    assert_eq!(desk.read("trl/train_trl.py"), "edited");
    desk.run("export --recipe axolotl --format kto --output kto").fails(2, &["--recipe trl"]);
    desk.run("export --format openai --rank 8 --output a.jsonl").fails(2, &["--recipe"]);
}

#[test]
fn sft_has_a_correction_in_place_of_the_bad_reply() {
    let desk = Desk::new();
    desk.write("a.csv", "prompt,completion\nWhen?,1970\n");
    desk.run("import a.csv").ok();
    desk.run("rate 1 bad --correction 1969").ok();
    for filter in ["", "--rating good"] {
        let done = desk.run(&format!("export --format sft --output a.jsonl {filter}")).ok();
        assert_eq!(json!([done["rows"], done["left_out"]["failed"]]), json!([1, 0]));
    }
    let row: Value = fs::read_to_string(desk.path("a.jsonl")).unwrap().parse().unwrap();
    assert_eq!(row["completion"][0]["content"], "1969");
}
