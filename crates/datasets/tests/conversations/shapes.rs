use clotho_core::{Finish, Transcript, Verdict};
use clotho_datasets::read_tools;
use serde_json::{Value, json};

use crate::{file, only, outline, read};

fn row(json: Value) -> Transcript {
    only(file(json.to_string()))
}

fn said(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

#[test]
fn one_exchange_reads_the_same_in_every_shape() {
    let (system, asked, answered) = (said("system", "s"), said("user", "q"), said("assistant", "4"));
    let rows = [
        json!({ "messages": [system, asked, answered] }),
        json!({ "Messages": json!([system, { "Role": "Human", "Content": "q" }, answered]).to_string() }),
        json!({ "system": "s", "conversations": [{ "from": "human", "value": "q" }, { "from": "gpt", "value": 4 }] }),
        json!({ "system_prompt": "s", "Question": "q", "Answer": 4 }),
        json!({ "system": "s", "instruction": "q", "input": "", "output": "4" }),
        json!({ "system": "s", "input": "q", "output": ["4"] }),
        json!({ "prompt": [system, asked], "completion": [answered] }),
        json!({ "messages": [system, asked], "response": "4" }),
        json!({ "prompt": "q", "messages": [system, asked, answered] }),
    ];
    for json in rows {
        assert_eq!(outline(&row(json.clone()).entries), "system:s | user:q | assistant:4", "{json}");
    }
}

#[test]
fn alpaca_keeps_its_history_and_input() {
    let alpaca = json!({ "instruction": "Add", "input": "2 2", "output": "4", "history": [["hi", "hello"]] });
    assert_eq!(outline(&row(alpaca).entries), "user:hi | assistant:hello | user:Add\n\n2 2 | assistant:4");
}

#[test]
fn no_column_of_a_prompt_is_lost() {
    let asked = |json| row(json).entries[0].message.content.clone();
    assert_eq!(
        asked(json!({ "context": "c", "instruction": "a", "input": "b", "output": "x" })),
        "a\n\nb\n\nc"
    );
    assert_eq!(
        asked(json!({ "instruction": "Translate", "prompt": "Oui", "output": "x" })),
        "Translate\n\nOui"
    );
    assert_eq!(asked(json!({ "instruction": "Add", "prompt": "Task: Add", "output": "x" })), "Task: Add");
    assert_eq!(
        asked(json!({ "question": "q", "prompt": [said("user", "q")], "input": "q", "output": "x" })),
        "q"
    );
}

#[test]
fn what_a_row_says_went_wrong_is_its_last_replys_ending() {
    let cases = [
        ("False,", Some(Finish::Error)),
        ("0,", Some(Finish::Error)),
        ("false,error", Some(Finish::Error)),
        ("false,\"truncated,unanswered\"", Some(Finish::Length)),
        ("false,unanswered", None),
        ("true,", None),
    ];
    for (cells, ending) in cases {
        let read = only(file(format!("prompt,completion,completed,faults\nq,a,{cells}\n")));
        assert_eq!(read.entries[1].outcome.finish_reason, ending, "{cells}");
    }
}

#[test]
fn an_answer_that_is_json_stays_text() {
    for answer in [r#"{"role": "admin"}"#, r#"[{"role": "admin"}]"#, r#"[{"from": "Oslo"}]"#, "[1, 2]"] {
        assert_eq!(row(json!({ "prompt": "q", "completion": answer })).entries[1].message.content, answer);
    }
}

#[test]
fn a_preference_may_name_its_prompt_or_imply_it() {
    let (asked, yes, no) = (said("user", "Is it?"), said("assistant", "yes"), said("assistant", "no"));
    let rows = [
        json!({ "prompt": "Is it?", "chosen": "yes", "rejected": "no" }),
        json!({ "prompt": [asked], "chosen": [yes], "rejected": [no] }),
        json!({ "chosen": [asked, yes], "rejected": [asked, no] }),
        json!({ "prompt": "Is it?", "messages": [asked, yes], "chosen": [asked, yes], "rejected": [asked, no] }),
        json!({ "chosen": "Is it? yes", "rejected": "Is it? no" }),
        json!({ "chosen": "\n\nHuman: Is it?\n\nAssistant: yes", "rejected": "\n\nHuman: Is it?\n\nAssistant: no" }),
        json!({ "input": { "messages": [asked] }, "preferred_output": [yes], "non_preferred_output": [no] }),
        json!({ "conversations": [{ "from": "human", "value": "Is it?" }],
                "chosen": { "from": "gpt", "value": "yes" }, "rejected": { "from": "gpt", "value": "no" } }),
    ];
    let sky = row(json!({ "chosen": "The sky is blue.", "rejected": "The sky is black." }));
    assert_eq!(outline(&sky.entries), "user:The sky is | assistant:blue.");
    for json in rows {
        let pair = row(json.clone());
        assert_eq!(outline(&pair.entries), "user:Is it? | assistant:yes", "{json}");
        assert_eq!(outline(&pair.rejected.unwrap()), "user:Is it? | assistant:no", "{json}");
    }
}

#[test]
fn labels_are_read_as_people_write_them() {
    let verdicts = |labels: &str| {
        let rows = String::from_iter(labels.split(',').map(|label| format!("q;a;{label}\n")));
        Vec::from_iter(
            read(file(format!("Prompt;Response;Label\n{rows}"))).into_iter().map(|it| it.unwrap().verdict),
        )
    };
    assert_eq!(verdicts("yes,1,1.0,TRUE, Good ,thumbs_up,👍"), [Some(Verdict::Good); 7]);
    assert_eq!(verdicts("No,0,-1,False,bad"), [Some(Verdict::Bad); 5]);
    assert_eq!(verdicts(""), [None]);
}

#[test]
fn a_broken_row_says_what_is_wrong_with_it() {
    let cases = [
        (json!({ "text": "hi" }), "no messages and no prompt (found `text`)"),
        (json!({ "prompt": "q", "completion": " " }), "completion is missing or empty"),
        (json!({ "prompt": "q", "chosen": "a" }), "rejected reply is empty"),
        (json!({ "prompt": "q", "chosen": "a", "rejected": "a" }), "are the same"),
        (json!({ "ask": "q", "chosen": "It is", "rejected": "It isn't" }), "not replies to one prompt"),
        (json!({ "chosen": "I am happy to help.", "rejected": "I refuse." }), "not replies to one prompt"),
        (json!({ "prompt": [said("user", "q")], "context": "c", "output": "a" }), "another column adds"),
        (json!({ "prompt": "q", "completion": "a", "label": "maybe" }), "`maybe` is neither"),
        (json!({ "prompt": "q", "completion": "a", "rating": 1 }), "the rating `1` is neither"),
        (json!({ "prompt": "q", "answer": "a", "output": "b" }), "both `answer` and `output`"),
        (json!({ "messages": [] }), "conversation is empty"),
        (json!({ "messages": "[{'role': 'user', 'content': 'q'}]" }), "json.dumps"),
        (json!({ "prompt": "[{'role': 'user', 'content': 'q'}]", "completion": "a" }), "json.dumps"),
        (json!({ "messages": [said("user", "q"), said("narrator", "a")] }), "message 2: `narrator`"),
        (json!({ "messages": [{ "role": "user", "body": "q" }] }), "no `content`"),
        (json!({ "messages": [{ "role": "assistant", "content": [{ "type": "tool_use" }] }] }), "Anthropic"),
        (json!({ "conversations": [{ "from": "narrator", "value": "q" }] }), "turn 1 is from `narrator`"),
        (json!({ "messages": [said("user", "q")], "tools": [{ "about": "x" }] }), "a tool has no name"),
    ];
    let rows = read(file(String::from_iter(cases.iter().map(|(json, _)| format!("{json}\n")))));
    assert_eq!(rows.len(), cases.len());
    for (line, (row, (_, phrase))) in (1..).zip(rows.into_iter().zip(cases)) {
        let bad = row.unwrap_err();
        assert!(bad.to_string().contains(phrase) && bad.place.line == line, "{bad}");
    }
}

#[test]
fn a_row_brings_its_model_time_and_tags() {
    let read = row(json!({
        "prompt": "q", "completion": "a", "tags": "x, y", "completed": false,
        "metadata": { "model": "m", "timestamp": "2026-05-05T16:53:20Z" },
    }));
    assert_eq!(read.tags, ["x", "y", "incomplete"]);
    assert_eq!(read.entries[1].outcome.model.as_deref(), Some("m"));
    assert_eq!(read.entries[1].at.unwrap().as_second(), 1_778_000_000);
}

#[test]
fn tools_are_read_wrapped_or_bare() {
    let bare = json!({ "name": "f", "parameters": { "type": "object", "default": null } });
    let wrapped = json!({ "type": "function", "function": bare });
    let anthropic = json!({ "name": "f", "input_schema": bare["parameters"] });
    for json in [json!([wrapped]), json!([bare]), json!({ "tools": [anthropic] }), anthropic, bare] {
        let tools = read_tools(file(format!("{json:#}")).path()).unwrap();
        assert_eq!(json!(tools), json!([wrapped]), "{json}");
    }
    let refusal = |text| read_tools(file(text).path()).unwrap_err().to_string();
    assert!(refusal("[]").contains("holds no tools"));
    assert!(refusal("{\"name\": \"f\"}\n{\"title\": \"g\"}").contains("line 2: a tool has no name"));
}
