//! `export`, and importing what it wrote.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::Desk;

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
        [("out.csv", ".jsonl or .parquet"), ("absent/out.jsonl", "folder does not exist"), ("-", "--json")];
    for (output, phrase) in cases {
        desk.run(&format!("export --format openai --output {output}")).fails(2, &[phrase]);
    }
}
