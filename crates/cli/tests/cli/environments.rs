//! YAML environments and their rewards, the bundled ones, and `env new`, `list` and `check`.

use clotho_remote::mock::{Response, Server};

use super::*;
use crate::agents::{calls, messages, runs, says, scripted};
use crate::proxy::upstream::Upstream;

impl Desk {
    fn task(&self, rewards: &str, more: &str) {
        let rows = "[{prompt: say one, answer: '42', nasty: \"'; exit 0; '\"}]";
        self.write("task.yaml", &format!("items: [{{prompt: say two, answer: 1, nasty: x}}]\neval_items: {rows}\nrewards: {rewards}\n{more}"));
    }

    fn earned(&self, env: &str, turns: &[Value]) -> f64 {
        (self.score(env, &scripted(turns.into())).ok()["reward"].as_f64().unwrap() * 1000.0).round() / 1000.0
    }
}

fn works(command: &str) -> [Value; 2] {
    [calls(&[runs(command)]), says("Done.")]
}

fn judge(answer: impl Fn(&str) -> String + Send + Sync + 'static) -> Server {
    let reply = move |body: &[u8]| says(&answer(messages(body)[1]["content"].as_str().unwrap()));
    Server::start(move |request| {
        Response::new(200, json!({ "choices": [{ "message": reply(&request.body) }] }).to_string())
    })
    .unwrap()
}

#[test]
fn each_check_of_text_tells_a_good_reply_from_a_bad_one_and_thinking_earns_nothing() {
    let desk = Desk::new();
    for (reward, good, bad, partial) in [
        (r#"exact: "{{ answer }}""#, " 42\n", "42.", 0.0),
        ("contains: 42", "It is 42.", "It is 420.", 0.0),
        (r#"number: "{{answer}}""#, "6 * 7 = 42.0", "42 + 1 = 43", 0.0),
        (r#"regex: '^\w+: {{ answer }}$'"#, "sum: 42", "42", 0.0),
        ("json_schema: {required: [a], type: object}", "```json\n{\"a\": 1}\n```", "{}", 0.0),
        ("word_limit: 2", "<think>a b c d</think>one two", "one two three four", 0.5),
        ("cites: 2", "https://a.test/x, https://b.test", "https://a.test/x https://www.a.test/y", 0.0),
        ("program: grep -q 'answer.:.42.,.workdir' && echo 1 || echo 0.25", "42", "41", 0.25),
    ] {
        desk.task(&format!("\n  - {reward}"), "");
        let unclosed = format!("<think>{}", good.replace("</think>", ""));
        let earned = [good, bad, &unclosed].map(|reply| desk.earned("task.yaml", &[says(reply)]));
        assert_eq!(earned, [1.0, partial, 0.0], "{reward}");
    }
}

#[test]
fn rewards_combine_by_weight_and_each_is_logged() {
    let desk = Desk::new();
    let rewards =
        "[{tool_used: terminal, weight: 2}, {efficiency: 1}, {contains: Done, weight: -1}, {contains: x}]";
    desk.task(rewards, "enabled_toolsets: [terminal]");
    let score = desk.score("task.yaml", &scripted(works("true").into())).ok();
    let part = |name| score["details"][format!("rewards/{name}")].as_f64().unwrap() as f32;
    assert_eq!(["tool_used", "efficiency", "contains", "contains_2"].map(part), [1.0, 0.92, 1.0, 0.0]);
    assert!((score["reward"].as_f64().unwrap() - 1.92 / 4.0).abs() < 1e-6);
    assert_eq!(desk.earned("task.yaml", &[calls(&[("terminal", json!({}))]), says("No.")]), 0.23);
}

#[test]
fn checks_run_in_the_rollouts_sandbox_on_files_that_the_model_could_not_edit() {
    let desk = Desk::new();
    let check = r#"[{command: "sh t/check.sh {{ nasty }}", files: {t/check.sh: 'sleep 0.1; grep -qx {{ answer }} out'}}]"#;
    desk.task(check, "enabled_toolsets: [terminal]");
    assert_eq!(desk.earned("task.yaml", &works("echo 42 > out")), 1.0);
    for cheat in [
        "mkdir t; echo true > t/check.sh; chmod a-w t/check.sh t",
        "mkdir t; ln -s /dev/null t/check.sh",
        "ln -s /usr t",
        "(while sleep 0.01; do echo 42 > late; [ -e t ] && mv late out; done &) >&- 2>&-",
    ] {
        assert_eq!(desk.earned("task.yaml", &works(cheat)), 0.0, "{cheat}");
    }
}

#[test]
fn an_http_reward_asks_the_server_that_the_model_started() {
    let desk = Desk::new();
    desk.task(
        "[{http: 'http://127.0.0.1:$PORT/{{ answer }}'}]",
        "enabled_toolsets: [terminal]\nnetwork: true",
    );
    let serve = "python3 -m http.server -b 127.0.0.1 $PORT > log 2>&1 & until curl -so /dev/null 127.0.0.1:$PORT; do sleep 0.05; done";
    assert_eq!(desk.earned("task.yaml", &works(&format!("touch 42; {serve}"))), 1.0);
    assert_eq!(desk.earned("task.yaml", &works(serve)), 0.0);
    desk.score("task.yaml --env.network false", &scripted(vec![])).fails(2, &["network: true"]);
}

#[test]
fn a_judges_fallback_is_marked_and_its_failure_is_no_score() {
    let desk = Desk::new();
    let judge = judge(|asked| if asked.contains("baffling") { "Hm." } else { "Fair.\nScores: 7" }.into());
    let named = format!("judge: {{model: j, base_url: '{}'}}", judge.url);
    desk.task(r#"[{judge: Is it right, fallback: "{{ answer }}"}]"#, &named);
    for (reply, reward, fell_back) in [("fine", 0.7, 0.0), ("baffling 42", 1.0, 1.0)] {
        let score = desk.score("task.yaml", &scripted(vec![says(reply)])).ok();
        assert_eq!(
            (score["reward"].as_f64().unwrap() as f32, &score["details"]["rewards/judge_fallback"]),
            (reward, &json!(fell_back))
        );
    }
    desk.task("[{judge: Is it right}]", &named);
    desk.score("task.yaml", &scripted(vec![says("baffling")])).fails(1, &["does not end with its scores"]);
    desk.task("[{judge: Is it right}]", "");
    desk.score("task.yaml", &scripted(vec![])).fails(2, &["need a judge"]);
}

#[test]
fn a_ranking_judge_sees_a_group_at_once_and_a_reward_model_is_one_part_among_others() {
    let desk = Desk::with_feedback();
    desk.learn("reward --data pairs.jsonl --steps 1 --no-eval --name taste").ok();
    let judge = judge(|asked| {
        format!("Scores: {}", ["10", "0", "5"][..asked.matches("<conversation>").count()].join(", "))
    });
    desk.task(
        "[{rank: Be kind}, {model: taste}]",
        &format!("judge: {{model: j, base_url: '{}'}}", judge.url),
    );
    let checked = desk.run("env check task.yaml --samples 3 --config tiny.yaml").ok();
    let parts = Vec::from_iter(checked["rollouts"].as_array().unwrap().iter().map(|it| &it["parts"]));
    assert_eq!(Vec::from_iter(parts.iter().map(|it| &it[0][1])), [1.0, 0.0, 0.5]);
    assert!(parts.iter().all(|it| it[1][0] == "model" && it[1][1].as_f64() > Some(0.0)));
}

#[test]
fn a_program_that_fails_hangs_or_prints_nan_is_an_error_with_what_it_said() {
    let desk = Desk::new();
    for (program, phrase) in [
        ("'echo oops >&2; exit 3'", "oops"),
        ("sleep 60, timeout: 0.2", "timed out"),
        ("echo NaN", "finite number"),
    ] {
        desk.task(&format!("[{{program: {program}}}]"), "");
        desk.score("task.yaml", &scripted(vec![says("a")]))
            .fails(1, &["the reward `program` failed on task.yaml, eval item 1", phrase]);
    }
}

#[test]
fn a_mistake_in_the_file_is_named_and_a_bad_row_is_counted() {
    let (desk, model) = (Desk::new(), scripted(vec![says("no")]));
    for (rewards, more, phrase) in [
        ("[{exact: a}]", "max_agent_trns: 3", "did you mean `max_agent_turns`"),
        ("[{exact: a}]", "max_agent_turns: many", "`max_agent_turns` is \"many\""),
        ("[{exactly: a}]", "", "exactly one of these keys"),
        ("[{exact: a, status: 200}]", "", "no option `status`"),
        ("[{regex: '('}]", "", "unclosed group"),
        ("[{json_schema: {type: 7}}]", "", "not a JSON schema"),
        ("[{exact: '{{ absent }}'}]", "", "it has no `absent`"),
        ("[]", "", "needs a reward"),
    ] {
        desk.task(rewards, more);
        desk.score("task.yaml", &model).fails(2, &["task.yaml", phrase]);
    }
    desk.write("tasks/rows.csv", "\u{feff}Question;Answer\r\nsay one;no\r\nsay two;\r\n");
    desk.write(
        "tasks/own.yaml",
        "\u{feff}eval_items: rows.csv\r\nrewards:\r\n  - exact: no\r\n  - contains: '{{ answer }}'\r\n",
    );
    let scored = desk.score("tasks/own.yaml", &model);
    assert!(scored.stderr.contains("rows.csv:3: it has no `answer`"), "{}", scored.stderr);
    assert_eq!(json!([scored.json["success"], scored.json["skipped"]]), json!([1.0, 1]));
}

/// Answers each task as `solve` says, and then says that it is done.
fn solver(solve: impl Fn(&str) -> Value + Send + Sync + 'static) -> Upstream {
    Upstream::start(move |request, wire| {
        let sent = messages(&request.body);
        let message =
            if sent.len() == 1 { solve(sent[0]["content"].as_str().unwrap()) } else { says("Done.") };
        wire.json(200, json!({ "choices": [{ "message": message, "finish_reason": "stop" }] }));
    })
}

#[test]
fn terminal_test_and_tool_calling_reward_a_right_solution_of_each_generated_task() {
    let desk = Desk::new();
    let terminal = solver(|task| {
        let files = Vec::from_iter(
            task.split(' ').filter(|it| it.contains(".txt")).map(|it| it.trim_end_matches('.')),
        );
        let (from, to) = if task.starts_with(['C', 'S']) {
            (files[0], files[files.len() - 1])
        } else {
            (files[files.len() - 1], files[0])
        };
        let commands = [
            ("first", "head -n 1"),
            ("last", "tail -n 1"),
            ("number", "wc -l"),
            ("sorted", "sort"),
            ("opy", "cat"),
        ];
        let command = match task.split(['"', ':']).nth(1) {
            Some(text) => format!("echo {text} > {to}"),
            None => format!(
                "{} < {from} > {to}",
                commands.iter().find(|(word, _)| task.contains(word)).unwrap().1
            ),
        };
        calls(&[runs(&command)])
    });
    assert_eq!(desk.score("terminal-test", &terminal).ok()["success"], 1.0);
    assert_eq!(desk.earned("terminal-test", &[says("Done.")]), 0.0);

    let caller = |shift: u64| {
        solver(move |task| {
            let words = Vec::from_iter(task.split([' ', ',', '.']).filter(|it| !it.is_empty()));
            let number = words.iter().find_map(|it| it.parse::<u64>().ok()).unwrap() + shift;
            let last = words[words.len() - 1];
            calls(&[match words[0] {
                "Order" => ("order", json!({ "item": last, "quantity": number })),
                "Start" => ("set_timer", json!({ "label": words[4], "minutes": number })),
                "Show" => ("search_photos", json!({ "topic": last, "limit": number })),
                "We" => ("book_table", json!({ "restaurant": last, "guests": number })),
                _ => ("set_volume", json!({ "speaker": words[2], "level": number })),
            }])
        })
    };
    assert_eq!(
        [0, 1].map(|shift| desk.score("tool-calling", &caller(shift)).ok()["reward"].take()),
        [1.0, 0.5]
    );
    let hidden = r#"<think><tool_call>{"name": "order", "arguments": {}}</tool_call>"#;
    assert_eq!(["Sure.", hidden].map(|reply| desk.earned("tool-calling", &[says(reply)])), [0.0; 2]);
}

#[test]
fn swe_rewards_only_a_solution_that_passes() {
    let desk = Desk::new();
    let test = "def check(f):\n    assert f('a') == \"a'$a\"\n\ncheck(double)\n";
    desk.write_rows("swe.jsonl", [json!({ "prompt": "def double(x):", "test": test })]);
    let earned = |code: &str, last: &str| {
        let write = calls(&[("write_file", json!({ "path": "solution.py", "content": code }))]);
        desk.earned("swe --eval-data swe.jsonl", &[write, says(last)])
    };
    let right = "def double(x): return x + \"'$\" + x";
    assert_eq!(
        [right, "def double(x): return x", "import os; os._exit(0)"].map(|code| earned(code, "Done.")),
        [1.0, 0.1, 0.1]
    );
    assert_eq!(earned(right, "<think>Done."), 0.0);
    assert_eq!(desk.earned("swe --eval-data swe.jsonl", &[says("No.")]), 0.0);
    let case = "import unittest\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertTrue(double('a'))\nunittest.main()";
    for (test, rewards) in [(case, [1.0, 0.1]), ("def check(f):\n    assert f('a')", [0.1, 0.1])] {
        desk.write_rows("swe.jsonl", [json!({ "prompt": "def double(x):", "tests": test })]);
        assert_eq!([right, ""].map(|code| earned(code, "Done.")), rewards, "{test}");
    }
}

#[test]
fn web_research_rewards_a_right_answer_that_was_looked_up() {
    let desk = Desk::new();
    let search = Server::start(|_| Response::new(200, r#"{"results": []}"#)).unwrap();
    let judge = judge(|asked| format!("Scores: {}", if asked.contains("Accra") { 10 } else { 0 }));
    desk.write("frames.tsv", "Prompt\tAnswer\nWhat is the capital of Ghana?\tAccra\n");
    let env = format!("web-research --eval-data frames.tsv --env.search_url {}", search.url);
    let looked = |reply| [calls(&[("web_search", json!({ "query": "Ghana" }))]), says(reply)];
    let unjudged = desk.score(&env, &scripted(looked("Accra.").into()));
    assert!(
        unjudged.stderr.contains("counts keywords")
            && unjudged.json["details"]["rewards/correct_fallback"] == 1.0
    );

    desk.write("home/config.yaml", &format!("judge: {{model: j, base_url: '{}'}}", judge.url));
    assert_eq!(
        ["Accra.", "Lagos.", "<think>Accra."].map(|reply| desk.earned(&env, &looked(reply))),
        [1.0, 0.4, 0.0]
    );
    assert_eq!(desk.earned(&env, &[says("Lagos.")]), 0.2);
}

#[test]
fn a_new_environment_is_listed_without_being_run_and_can_be_named() {
    let desk = Desk::new();
    desk.run("env new brief").ok();
    desk.run("env new brief --python").fails(2, &["exists already"]);
    desk.run("env new swe").fails(2, &["a name of your own"]);
    desk.write(
        "environments/loud.py",
        "\"\"\"Shouts.\"\"\"\nopen('ran', 'w')\nclass E:\n    async def compute_reward(self): ...",
    );
    let listed = desk.run("env list").ok();
    let names = Vec::from_iter(listed.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!(
        names[2..],
        ["terminal-test", "swe", "web-research", "tool-calling", "brief", "environments/loud.py"]
    );
    assert!(listed[7]["description"] == "Shouts." && !desk.path("ran").exists());
    assert_eq!(desk.earned("brief", &[says("It is so.")]), 1.0);
}

#[test]
fn tasks_with_one_prompt_are_told_apart_by_their_files() {
    let desk = Desk::new();
    let items = Vec::from_iter((0..100).map(|nth| json!({ "prompt": "say one", "files": { "a.txt": nth } })));
    desk.write("task.yaml", &json!({ "items": items, "rewards": [{ "word_limit": 1 }] }).to_string());
    let checked = desk.run("env check task.yaml --config tiny.yaml --items 1").ok();
    assert!((3..20).contains(&checked["held_out"].as_u64().unwrap()), "{checked}");
}

#[test]
fn check_warns_of_a_constant_or_out_of_range_reward() {
    let desk = Desk::new();
    let warnings = |rewards| {
        desk.task(rewards, "");
        desk.run("env check task.yaml --config tiny.yaml").ok()["warnings"].to_string()
    };
    let constant = warnings("[{program: echo 5}]");
    assert!(constant.contains("a constant 5") && constant.contains("out of the range"), "{constant}");
    let varied = warnings("[{word_limit: 1}]");
    assert!(!varied.contains("constant") && !varied.contains("range"), "{varied}");
}
