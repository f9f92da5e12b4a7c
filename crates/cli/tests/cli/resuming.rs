use std::io::{BufRead, BufReader, Write};
use std::process::Child;

use super::*;

/// A rate so low that the run neither masters its task nor ends before it can be stopped.
const SLOW: &str = "--steps 60 --lr 1e-4 --patience 60 --refill-rounds 1 --batch-size 16";

fn start(desk: &Desk, flags: &str) -> Child {
    start_run(desk, &format!("{TRAIN} {SLOW} {flags}"))
}

pub fn start_run(desk: &Desk, line: &str) -> Child {
    start_command(&mut desk.command(line))
}

/// Returns once the run has reported its seventh step.
pub fn start_command(command: &mut Command) -> Child {
    let mut child = command.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    assert!(
        BufReader::new(child.stderr.take().unwrap()).lines().any(|line| line.unwrap().starts_with("step 7/"))
    );
    child
}

pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -s {name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

fn run_dir(desk: &Desk) -> PathBuf {
    desk.path("home/runs").join(desk.run("run list").ok()[0]["run_id"].as_str().unwrap())
}

#[test]
fn a_killed_or_interrupted_run_resumes_to_the_weights_of_a_straight_one() {
    let desk = Desk::new();
    let straight = desk.train(&format!("{SLOW} --name straight")).ok();
    for (name, status, flags) in [("KILL", "crashed", "--checkpoint-every 4"), ("INT", "interrupted", "")] {
        let mut child = start(&desk, &format!("--name {name} {flags}"));
        signal(&child, name);
        child.wait().unwrap();
        let stopped = desk.run("run status").ok();
        assert_eq!(stopped["status"], status);
        assert!(!desk.path("home/adapters").join(name).exists());
        if name == "INT" {
            assert!(run_dir(&desk).join(format!("checkpoints/{}", stopped["step"])).exists());
        }
        let torn = fs::File::options().append(true).open(run_dir(&desk).join("metrics.jsonl"));
        torn.unwrap().write_all(br#"{"step":9,"rew"#).unwrap();

        let resumed = Outcome::of(desk.command("run resume --threads 2").current_dir("/")).ok();
        assert!(desk.weights(name) == desk.weights("straight"));
        assert_eq!(series(&resumed, "reward/mean"), series(&straight, "reward/mean"));
        assert_eq!((&resumed["before"], &resumed["after"]), (&straight["before"], &straight["after"]));
        assert_eq!(desk.run("run resume").ok()["train_s"], resumed["train_s"]);
    }
}

#[test]
fn a_run_is_not_resumed_while_it_runs_nor_once_its_files_have_changed() {
    let desk = Desk::new();
    let mut child = start(&desk, "--checkpoint-minutes 1e-9");
    signal(&child, "STOP");
    let (status, second) = (desk.run("run status"), desk.run("run resume"));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(status.ok()["status"], "running");
    second.fails(2, &["still running"]);
    assert!(run_dir(&desk).join("checkpoints").exists(), "time alone brings a checkpoint");

    let checkpoint = fs::read_dir(run_dir(&desk).join("checkpoints")).unwrap().flatten();
    checkpoint.for_each(|dir| fs::write(dir.path().join("optimizer.safetensors"), "torn").unwrap());
    desk.run("run resume").fails(2, &["checkpoint", "damaged", "Delete that folder"]);
    Tiny { seed: 9, ..Tiny::default() }.write(&desk.path("model")).unwrap();
    desk.run("run resume").fails(2, &["`model` has changed"]);
    desk.write("yes.jsonl", &rows("no"));
    desk.run("run resume").fails(2, &["yes.jsonl", "changed"]);
}

#[test]
fn a_newer_format_is_refused_untouched_and_hides_no_other_run() {
    let desk = Desk::new();
    desk.train("--steps 1").ok();
    let newer = r#"{"format": 2, "anything": "else"}"#;
    desk.write("home/runs/future/run.json", newer);
    desk.run("run resume future").fails(2, &["format 2", "upgrade"]);
    assert_eq!(fs::read_dir(desk.path("home/runs/future")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(desk.path("home/runs/future/run.json")).unwrap(), newer);
    let list = desk.run("run list");
    assert!(list.stderr.contains("format 2"));
    assert_eq!(list.ok().as_array().unwrap().len(), 1);
}
