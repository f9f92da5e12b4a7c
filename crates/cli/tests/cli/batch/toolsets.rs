//! Which tools a row is given, and where they run.

use std::collections::{HashMap, HashSet};

use super::*;

/// For each prompt, the different lists of tools that its requests offered.
fn offers(model: &Upstream) -> HashMap<String, HashSet<String>> {
    let mut offers = HashMap::<_, HashSet<_>>::new();
    for body in bodies(model) {
        let names =
            body["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap());
        let prompt = body["messages"][0]["content"].as_str().unwrap();
        offers.entry(prompt.to_owned()).or_default().insert(Vec::from_iter(names).join(" "));
    }
    offers
}

#[track_caller]
fn assert_drawn_for_each_group(model: &Upstream) {
    let offers = offers(model);
    assert!(offers.values().all(|lists| lists.len() == 1), "{offers:?}");
    assert_eq!(HashSet::<&String>::from_iter(offers.values().flatten()).len(), 3, "{offers:?}");
}

#[test]
fn the_seed_draws_each_prompts_toolsets_from_those_that_are_configured() {
    let (desk, model) = (Desk::prompting(numbered(30)), scripted(vec![says("ok")]));
    let outcome = desk.batch("--distribution balanced --samples-per-prompt 2", &model);
    assert!(outcome.stderr.contains("not configured: web, vision, image_gen, browser"), "{}", outcome.stderr);
    assert_drawn_for_each_group(&model);
    let (offers, drawn) = (offers(&model), desk.column("toolsets_used"));
    for row in desk.lines(MERGED) {
        let offered = offers[&format!("task {}", row["prompt_index"])].iter().next().unwrap();
        let toolsets = [("terminal", "process"), ("file", "patch")]
            .into_iter()
            .filter(|(_, tool)| offered.contains(tool));
        assert_eq!(row["toolsets_used"], Value::from_iter(toolsets.map(|(toolset, _)| toolset)));
    }
    for (seed, is_same) in [(0, true), (1, false)] {
        fs::remove_dir_all(desk.path("data")).unwrap();
        desk.batch(&format!("--distribution balanced --samples-per-prompt 2 --seed {seed}"), &model).ok();
        assert_eq!(desk.column("toolsets_used") == drawn, is_same);
    }
    let listed = desk.run("batch --list_distributions").ok();
    assert_eq!(
        listed[11],
        json!({ "name": "reasoning", "toolsets": { "web": 90, "file": 60, "terminal": 20 } })
    );
}

#[test]
fn an_environments_distribution_is_drawn_for_each_group() {
    let (desk, model) = (Desk::new(), scripted(vec![says("yes")]));
    let items = json!(Vec::from_iter(numbered(30)));
    desk.write(
        "task.yaml",
        &format!("items: {items}\neval_items: [x]\ndistribution: balanced\nrewards: [{{exact: 'yes'}}]\n"),
    );
    let job = format!("env process task.yaml --env.tokenizer_name model --openai.base_url {}", model.url);
    desk.run(&format!("{job} --env.total_steps 30 --env.group_size 3")).ok();
    assert_drawn_for_each_group(&model);
    desk.run(&format!("{job} --env.distribution lucky")).fails(2, &["no distribution `lucky`"]);
}

#[test]
fn so_is_that_of_a_python_class() {
    const CLASS: &str = "from clotho import Environment\n\nclass Drawn(Environment):\n\
        \x20   items = [f'task {nth}' for nth in range(40)]\n\
        \x20   @classmethod\n\
        \x20   def config_init(cls): return cls.env_config_cls(distribution='balanced'), []\n\
        \x20   async def compute_reward(self, item, result, ctx): return 1.0\n";
    let (desk, model) = (Desk::new(), scripted(vec![says("yes")]));
    desk.write("drawn.py", CLASS);
    let job = "env process drawn.py --env.tokenizer_name model --env.total_steps 25 --env.group_size 2";
    let mut command = desk.command(&format!("{job} --openai.base_url {}", model.url));
    Outcome::of(command.env("PATH", std::env::var_os("PATH").unwrap())).ok();
    assert_drawn_for_each_group(&model);
}

#[test]
fn an_image_goes_to_the_wrapper_with_its_cwd_and_is_reported_if_there_is_none() {
    let (desk, model) = (Desk::new(), scripted(vec![calls(&[runs("echo $IMAGE@$PWD")]), says("ok")]));
    desk.write("p.jsonl", "{\"prompt\": \"a\", \"docker_image\": \"python:3.12\", \"cwd\": \"/usr\"}\n");
    let cause = "an `image` is named in 1 row, first at p.jsonl:1, and no wrapper runs it";
    desk.batch("--distribution terminal_only --strict", &model).fails(2, &[cause]);
    assert!(desk.batch("--distribution terminal_only --output-dir bare", &model).stderr.contains(cause));

    desk.write("job.yaml", "env_config:\n  wrapper: [/usr/bin/env, 'IMAGE={image}']\n");
    let wrapper = "--config job.yaml --env.terminal_backend wrapper";
    desk.batch(&format!("--distribution terminal_only --strict {wrapper}"), &model).ok();
    assert!(desk.read(MERGED).contains("python:3.12@/usr"));
}

#[test]
fn rows_share_no_folder_and_may_have_other_columns() {
    let desk = Desk::new();
    desk.write("p.jsonl", &"{\"prompt\": \"a\", \"tools\": [\"hammer\"], \"files\": 3}\n".repeat(4));
    let model = scripted(vec![calls(&[runs("echo x >> marks; wc -l < marks")]), says("ok")]);
    desk.batch("--distribution terminal_only --num_workers 2", &model).ok();
    assert_eq!(desk.read(MERGED).matches(r#"\"output\": \"1\""#).count(), 4);
}
