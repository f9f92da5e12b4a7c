//! Kills, failures, budgets and shards: whatever happens, each row is there once.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clotho_core::Rng;

use super::*;
use crate::resuming::signal;

/// Each row has a seed of its own, which tells equal prompts apart.
fn echoing_seeds() -> Upstream {
    answering(|body| says(&body["seed"].to_string()))
}

fn seed_of(row: &Value) -> u64 {
    row["conversations"][2]["value"].as_str().unwrap().lines().last().unwrap().parse().unwrap()
}

fn indices(count: usize) -> Value {
    (0..count).collect()
}

#[test]
fn twenty_kills_leave_each_row_once_and_repeat_only_what_was_in_flight() {
    const ROWS: usize = 2000;
    const WORKERS: usize = 8;
    let desk = Desk::prompting((0..ROWS).map(|nth| format!("task {}", nth % 7)));
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    let model = answering(move |body| {
        counter.fetch_add(1, Ordering::SeqCst);
        says(&body["seed"].to_string())
    });
    let (flags, mut rng) = (format!("--resume --batch_size 64 --num_workers {WORKERS}"), Rng::new(1));
    let mut lives = Vec::new();
    for kill in 0..20 {
        let mut command = desk.batch_command(&flags, &model);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // Every fourth falls while the run is starting, or reading its files back.
        let until =
            asked.load(Ordering::SeqCst) + if kill % 4 == 0 { 0 } else { (rng.unit() * 120.0) as usize };
        while asked.load(Ordering::SeqCst) < until {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_secs_f64(rng.unit() * if kill % 4 == 0 { 0.2 } else { 0.002 }));
        child.kill().unwrap();
        assert!(child.wait().unwrap().code().is_none(), "it ended before kill {kill}");
        let files = (0..ROWS.div_ceil(64))
            .filter_map(|n| fs::read_to_string(desk.path(&format!("data/r/batch_{n}.jsonl"))).ok());
        let rows = |text: String| {
            Vec::from_iter(
                text.split_inclusive('\n')
                    .filter(|line| line.ends_with('\n'))
                    .map(|line| seed_of(&line.parse().unwrap())),
            )
        };
        lives.push((model.seen().len(), HashSet::<u64>::from_iter(files.flat_map(rows))));
    }
    let done = desk.batch(&flags, &model).ok();

    assert_eq!(desk.column("prompt_index"), indices(ROWS));
    assert_eq!(HashSet::<u64>::from_iter(desk.lines(MERGED).iter().map(seed_of)).len(), ROWS);
    assert_eq!(done["reasoning_statistics"]["total_assistant_turns"], ROWS);
    let seeds = Vec::from_iter(bodies(&model).iter().map(|body| body["seed"].as_u64().unwrap()));
    for (asked, finished) in &lives {
        assert!(
            !seeds[*asked..].iter().any(|seed| finished.contains(seed)),
            "a finished row was asked for again"
        );
    }
    println!("{} requests for {ROWS} rows", seeds.len());
    assert!(seeds.len() <= ROWS + 20 * WORKERS && lives[19].1.len() > 500);
}

#[test]
fn a_write_that_was_cut_anywhere_is_asked_for_again_and_an_edit_is_refused() {
    let (desk, model) = (Desk::prompting(["same"; 3]), echoing_seeds());
    let (flags, file) = ("--resume --samples-per-prompt 2 --num_workers 1", "data/r/batch_0.jsonl");
    desk.batch(flags, &model).ok();
    let (whole, expected) = (desk.read(file), desk.column("conversations"));
    let ends = Vec::from_iter(whole.match_indices('\n').map(|(at, _)| at + 1));
    for (cut, lost) in
        [(0, 6), (9, 6), (ends[3], 2), (ends[3] + 9, 2), (ends[4], 2), (ends[5] - 1, 2), (ends[5], 0)]
    {
        let before = model.seen().len();
        desk.write(file, &whole[..cut]);
        desk.batch(flags, &model).ok();
        assert_eq!((model.seen().len() - before, desk.lines(file).len()), (lost, 6), "cut at {cut}");
        assert_eq!(desk.column("conversations"), expected);
    }
    for (edited, cause) in [
        (format!("{}{{}}\n{}", &whole[..ends[1]], &whole[ends[1]..]), "batch_0.jsonl:3: this is not a row"),
        (whole.repeat(2), "batch_0.jsonl:7: prompt 0 is there twice"),
        (whole[ends[0]..].into(), "batch_0.jsonl:1: prompt 0 lacks"),
    ] {
        desk.write(file, &edited);
        desk.batch(flags, &model).fails(2, &[cause]);
        assert_eq!(desk.read(file), edited);
    }
}

#[test]
fn a_run_is_never_overwritten_nor_resumed_on_other_terms() {
    let (desk, model) = (Desk::prompting(numbered(4)), echoing_seeds());
    desk.batch("--max_samples 2", &model).ok();
    let files = || {
        ["batch_0.jsonl", "trajectories.jsonl", "run.json"].map(|name| desk.read(&format!("data/r/{name}")))
    };
    let (before, dataset) = (files(), desk.read("p.jsonl"));
    for (flags, cause) in [
        ("", "add --resume"),
        ("--resume --seed 1", "--seed has changed from 0 to 1"),
        ("--resume --batch_size 3", "--batch-size has changed"),
        ("--resume --distribution terminal_only", "--distribution has changed"),
        ("--resume --max_samples 1", "raise --items"),
        ("--resume --shard 0/2", "without shards"),
    ] {
        desk.batch(flags, &model).fails(2, &[cause]);
    }
    desk.write("p.jsonl", &dataset.replace("task 3", "task 4"));
    desk.batch("--resume", &model).fails(2, &["the dataset has changed since the checkpoint"]);
    assert_eq!((files(), model.seen().len()), (before, 2));

    desk.write("p.jsonl", &dataset.replace('\n', "\r\n"));
    assert_eq!(desk.batch("--resume", &model).ok()["usage"]["prompt_tokens"], 40);
    let batch = &desk.document("data/r/checkpoint.json")["batch_stats"]["0"];
    assert_eq!(json!([batch["processed"], batch["skipped"], model.seen().len()]), json!([2, 2, 4]));

    fs::remove_file(desk.path("data/r/run.json")).unwrap();
    desk.batch("--resume", &model).fails(2, &["did not write"]);
}

#[test]
fn a_running_batch_admits_no_second_and_ctrl_c_leaves_it_fit_to_resume() {
    let (desk, is_stuck) = (Desk::prompting(numbered(3)), AtomicBool::new(true));
    let model = Upstream::start(move |request, wire| {
        match messages(&request.body)[0]["content"] == "task 1" && is_stuck.swap(false, Ordering::SeqCst) {
            true => wire.wait_for_hang_up(),
            false => answer(wire, says("ok")),
        }
    });
    let child = desk.batch_command("--num_workers 1", &model).stderr(Stdio::piped()).spawn().unwrap();
    while model.seen().len() < 2 {
        std::thread::sleep(Duration::from_millis(5));
    }
    desk.batch("--resume", &model).fails(2, &["another process"]);
    signal(&child, "INT");
    let stopped = child.wait_with_output().unwrap();
    assert!(
        stopped.status.code() == Some(1)
            && String::from_utf8(stopped.stderr).unwrap().contains("has 1 of 3 prompts")
    );
    assert_eq!(desk.document("data/r/checkpoint.json")["completed_prompts"], json!([0]));
    assert!(!desk.path(MERGED).exists() && !desk.path("data/r/errors.jsonl").exists());
    assert_eq!(json!([desk.batch("--resume", &model).ok()["kept"], model.seen().len()]), json!([3, 4]));
}

#[test]
fn failed_prompts_are_named_stop_a_run_only_in_numbers_and_are_tried_again() {
    let (desk, is_mended) = (
        Desk::prompting(["ok"].into_iter().chain(["poison"; 25]).chain(["ok"])),
        Arc::new(AtomicBool::new(false)),
    );
    let mended = Arc::clone(&is_mended);
    let model = Upstream::start(move |request, wire| {
        match messages(&request.body)[0]["content"] == "ok" || mended.load(Ordering::SeqCst) {
            true => answer(wire, says("ok")),
            false => wire.json(500, json!({ "error": { "message": "it broke" } })),
        }
    });
    let run = || {
        let Outcome { status, json, .. } = desk.batch("--resume --num_workers 1 --max-retries 0", &model);
        json!([status, json["kept"], json["failed_prompts"], json["stopped"]])
    };
    assert_eq!(run(), json!([1, 1, 20, "failures"]));
    let first = &desk.lines("data/r/errors.jsonl")[0];
    assert!(
        first["prompt_index"] == 1
            && first["error"].as_str().is_some_and(|it| it.contains("p.jsonl:2") && it.contains("it broke"))
    );
    assert_eq!(run(), json!([1, 2, 25, null]));
    is_mended.store(true, Ordering::SeqCst);
    assert_eq!(run(), json!([0, 27, 0, null]));
}

#[test]
fn a_run_that_never_made_a_row_may_simply_be_started_again() {
    let desk = Desk::prompting(["a"]);
    let refusing =
        Upstream::start(|_, wire| wire.json(404, json!({ "error": { "message": "no such model" } })));
    desk.batch("--seed 1", &refusing).fails(1, &["no prompt was finished", "no such model"]);
    assert_eq!(desk.batch("", &echoing_seeds()).ok()["kept"], 1);
    assert!(!desk.path("data/r/errors.jsonl").exists());
}

#[test]
fn the_token_budget_covers_every_start() {
    let (desk, model) = (Desk::prompting(numbered(9)), echoing_seeds());
    for (budget, rows, stopped) in
        [(30, 3, json!("token_budget")), (30, 3, json!("token_budget")), (108, 9, json!(null))]
    {
        let done = desk.batch(&format!("--resume --num_workers 1 --token-budget {budget}"), &model).ok();
        assert_eq!(json!([done["kept"], model.seen().len(), done["stopped"]]), json!([rows, rows, stopped]));
    }
}

#[test]
fn shards_merge_into_the_rows_of_one_run() {
    let (desk, model) = (Desk::prompting(numbered(11)), echoing_seeds());
    let flags = "--distribution development --batch_size 4 --samples-per-prompt 2";
    let whole = desk.batch(&format!("{flags} --output-dir whole"), &model).ok();
    let shard = |more: &str| desk.batch(&format!("{flags} {more}"), &model);
    let merge = || desk.run("batch --run_name r --merge");
    assert_eq!(shard("--shard 2/3").ok()["total_prompts"], 3);
    shard("--shard 0/3 --token-budget 1 --num_workers 1").ok();
    shard("").fails(2, &["holds the shards"]);
    merge().fails(2, &["lacks 1 of its 3 shards", "shard-1-of-3"]);
    shard("--shard 1/3 --seed 5").ok();
    merge().fails(2, &["--seed has changed", "shard-1-of-3"]);
    fs::remove_dir_all(desk.path("data/r/shard-1-of-3")).unwrap();
    shard("--shard 1/3").ok();
    let early = merge();
    assert!(
        early.status == 1 && early.stderr.contains("shard-0-of-3 has 3 prompts left"),
        "{}",
        early.stderr
    );
    shard("--shard 0/3 --resume").ok();

    let merged = merge().ok();
    for key in ["total_prompts", "kept", "usage", "reasoning_statistics", "shard"] {
        assert_eq!(merged[key], whole[key], "{key}");
    }
    let timeless = |name: &str| {
        let mut rows = desk.lines(name);
        rows.iter_mut().for_each(|row| row["metadata"]["timestamp"] = Value::Null);
        rows
    };
    assert_eq!(timeless(MERGED), timeless("whole/r/trajectories.jsonl"));
    assert_eq!(desk.document("data/r/checkpoint.json")["completed_prompts"], indices(11));
}
