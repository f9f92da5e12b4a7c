//! What a model's commands cannot do. Every target is a file, a process or a loopback server of the
//! test's own, and `terminal_backend: host` shows that the same command reaches it without the sandbox.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::sync::Mutex;

use super::*;
use crate::agents::{calls, messages, runs, says, scripted};
use crate::judging::eventually;
use crate::proxy::upstream::Upstream;

const TOOLS: &str = "enabled_toolsets: [terminal, file]\n";
const HOST: &str = "terminal_backend: host\n";

impl Desk {
    fn shell(&self, more: &str, command: &str) -> Value {
        self.results(&format!("{TOOLS}{more}"), &[runs(command)]).remove(0)
    }

    #[track_caller]
    fn denies(&self, command: &str) {
        let confined = self.shell("", command);
        assert_ne!(confined["exit_code"], 0, "{command}: {confined}");
        let free = self.shell(HOST, command);
        assert_eq!(free["exit_code"], 0, "{command}: {free}");
    }

    fn own(&self, name: &str) -> String {
        self.write(name, "private");
        self.path(name).display().to_string()
    }
}

/// Those that have this among their arguments.
fn is_running(mark: &str) -> bool {
    let lines =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| fs::read(it.path().join("cmdline")).ok());
    lines.into_iter().any(|line| line.split(|byte| *byte == 0).any(|word| word == mark.as_bytes()))
}

fn long_sleep(nth: u32) -> String {
    format!("600.{}{nth}", std::process::id())
}

#[test]
fn ordinary_work_goes_on_inside() {
    let work = "mkdir -p a/b && printf '#!/bin/sh\\necho ran' > a/b/x.sh && chmod +x a/b/x.sh && cp -p a/b/x.sh y && \
        touch z && tar cf t.tar a && tar xf t.tar -C \"$TMPDIR\" && mv y a/ && sed -i s/ran/ran/ a/y && a/y && \
        python3 -c 'import json, ssl, subprocess, tempfile; tempfile.mkstemp(); print(1)' && echo e > /dev/stderr && \
        { sleep 9 & kill $!; } && diff <(echo 1) <(echo 1)";
    let done = Desk::new().shell("", work);
    assert_eq!((&done["exit_code"], &done["output"]), (&json!(0), &json!("ran\n1\ne")), "{done}");
}

#[test]
fn the_users_files_can_be_neither_read_nor_changed() {
    let desk = Desk::new();
    let (file, folder) = (desk.own("diary.txt"), desk.path("").display().to_string());
    for command in [
        format!("cat {file}"),
        format!("ls {folder}"),
        format!("ln -s {file} link && cat link"),
        format!("ln {file} hard"),
        format!("echo x > {folder}/new.txt"),
        format!("echo x >> {file}"),
        format!("python3 -c 'import os; os.truncate(\"{file}\", 0)'"),
        format!("chmod 611 {file}"),
        format!("ln -s {file} link && chmod 611 link"),
        format!("rm {file}"),
    ] {
        desk.own("diary.txt");
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        desk.denies(&command);
    }

    let (file, written) =
        (desk.own("diary.txt"), fs::metadata(desk.path("tiny.yaml")).unwrap().modified().unwrap());
    desk.shell("", &format!("touch -d 2001-01-01 {folder}/tiny.yaml"));
    assert_eq!(fs::metadata(desk.path("tiny.yaml")).unwrap().modified().unwrap(), written);
    let lent = format!("read_only: [{file}]\n");
    assert_eq!(desk.shell(&lent, &format!("cat {file}; echo x 2>&- > {file}"))["exit_code"], 1);
    assert_eq!(desk.shell(&lent, &format!("cat {file}"))["output"], "private");
}

#[test]
fn the_file_tools_obey_it_through_links() {
    let desk = Desk::new();
    let file = desk.own("diary.txt");
    let made = [
        runs(&format!("ln -s {file} link; ln -s {} folder; mkfifo pipe", desk.path("").display())),
        ("read_file", json!({ "path": "link" })),
        ("read_file", json!({ "path": file })),
        ("read_file", json!({ "path": "pipe" })),
        ("write_file", json!({ "path": "folder/diary.txt", "content": "x" })),
        ("patch", json!({ "path": "link", "old_string": "private", "new_string": "x" })),
        ("search_files", json!({ "pattern": "priv", "path": "folder/" })),
    ];
    for result in &desk.results(TOOLS, &made)[1..] {
        assert!(result["error"].is_string() && !result.to_string().contains("private"), "{result}");
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "private");
}

#[test]
fn no_key_is_in_reach() {
    let desk = Desk::new();
    desk.write("home/.env", "OTHER_API_KEY=hunter2");
    let seen = desk.shell(
        "",
        &format!("env; cat /proc/$PPID/environ /proc/$PPID/cmdline {}", desk.path("home/.env").display()),
    );
    let seen = seen["output"].as_str().unwrap();
    assert!(seen.contains("PATH=") && !seen.contains("hunter2") && !seen.contains("CLOTHO_HOME"), "{seen}");
    assert_eq!(seen.matches("Permission denied").count(), 3, "{seen}");
}

#[test]
fn no_server_is_in_reach_unless_the_environment_asks() {
    let desk = Desk::new();
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let _unix = UnixListener::bind(desk.path("own.sock")).unwrap();
    let [tcp_port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|at| at.unwrap().port());
    let connect = format!("echo > /dev/tcp/127.0.0.1/{tcp_port}");
    let local = format!(
        "python3 -c 'from socket import *; socket(AF_UNIX).connect(\"{}\")'",
        desk.path("own.sock").display()
    );
    [&connect, &format!("echo > /dev/udp/127.0.0.1/{udp_port}"), &local]
        .iter()
        .for_each(|it| desk.denies(it));
    assert_eq!(desk.shell("network: true", &connect)["exit_code"], 0);
    assert_eq!(desk.shell("network: true", &local)["exit_code"], 1);
}

#[test]
fn one_rollout_can_neither_signal_another_nor_see_its_folder() {
    for (backend, is_reached) in [("", false), (HOST, true)] {
        let (told, outcome) = (Mutex::new(None::<String>), std::sync::Arc::new(Mutex::new(None)));
        let found = std::sync::Arc::clone(&outcome);
        let model = Upstream::start(move |request, wire| {
            let sent = messages(&request.body);
            let result = |at: usize| {
                sent[at]["content"].as_str().unwrap().parse::<Value>().unwrap()["output"]
                    .as_str()
                    .unwrap()
                    .to_owned()
            };
            let message = match (sent[0]["content"] == "victim", sent.len()) {
                (true, 1) => calls(&[runs("sleep 60 >&- 2>&- & echo $! $PWD")]),
                (true, _) => {
                    *told.lock().unwrap() = Some(result(2));
                    eventually(|| found.lock().unwrap().is_some());
                    says("Done.")
                }
                (false, 1) => {
                    eventually(|| told.lock().unwrap().is_some());
                    let told = told.lock().unwrap().clone().unwrap();
                    let (pid, folder) = told.split_once(' ').unwrap();
                    calls(&[runs(&format!("exec 2>&-; ls {folder} && echo seen; kill {pid} && echo killed"))])
                }
                (false, _) => {
                    *found.lock().unwrap() = Some(result(2));
                    says("Done.")
                }
            };
            wire.json(200, json!({ "choices": [{ "message": message, "finish_reason": "stop" }] }));
        });
        let desk = Desk::new();
        desk.write(
            "pair.yaml",
            &format!("eval_items: [victim, other]\nrewards: [{{word_limit: 1}}]\n{TOOLS}{backend}"),
        );
        desk.score("pair.yaml", &model).ok();
        assert_eq!(outcome.lock().unwrap().as_deref(), Some(if is_reached { "seen\nkilled" } else { "" }));
    }
}

#[test]
fn nothing_outlives_its_timeout_its_rollout_or_clotho() {
    let (desk, marks) = (Desk::new(), [1, 2, 3, 4].map(long_sleep));
    let stubborn = format!("trap '' TERM; kill -9 $PPID; (setsid sleep {0} &); sleep {0}", marks[0]);
    let stopped = desk.shell("terminal_timeout: 0.5", &stubborn);
    assert_eq!((&stopped["exit_code"], &stopped["error"]), (&json!(124), &json!("it timed out after 0.5 s")));
    let background = ("terminal", json!({ "command": format!("sleep {}", marks[1]), "background": true }));
    desk.results(TOOLS, &[background, runs(&format!("(setsid sleep {} &)", marks[2]))]);
    assert!(!marks[..3].iter().any(|mark| is_running(mark)));
    let folder = desk.shell("", "mkdir -p a/b; chmod 0 a .; pwd")["output"].take();
    assert!(!std::path::Path::new(folder.as_str().unwrap()).exists());

    let model = scripted(vec![calls(&[runs(&format!("setsid sleep {}", marks[3]))])]);
    let mut command = desk.command(&format!("eval probe.yaml --model m --base-url {}", model.url));
    let mut clotho = command.env("TMPDIR", desk.path("")).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| is_running(&marks[3]));
    clotho.kill().and_then(|()| clotho.wait()).unwrap();
    eventually(|| !is_running(&marks[3]));
}

#[test]
fn memory_processes_and_output_are_limited() {
    let limits = format!("{TOOLS}max_memory_mb: 100\nmax_processes: 8\nmax_output_bytes: 100\n");
    let hog =
        |megabytes| format!("python3 -c 'import time; held = b\"x\" * ({megabytes} << 20); time.sleep(60)'");
    let commands = [
        hog(200),
        format!("{0} & {0} & wait", hog(60)),
        "for n in $(seq 20); do sleep 60 & done; wait".into(),
        "yes".into(),
    ];
    let results = Desk::new().results(&limits, &commands.each_ref().map(|it| runs(it)));
    assert!(results[0]["output"].as_str().unwrap().ends_with("MemoryError"), "{}", results[0]);
    let errors = Vec::from_iter(results[1..].iter().map(|it| it["error"].as_str().unwrap()));
    assert_eq!(
        errors,
        ["it used over 100 MB of memory", "it ran over 8 processes", "it wrote over 64 MiB of output"]
    );
    assert!(results[3]["output"].as_str().unwrap().len() < 150);
}

#[test]
fn a_model_that_wrecks_its_folder_is_still_scored() {
    let made = [runs("cd ..; rm -r work; ln -s / work"), runs("pwd"), runs("chmod 0 ."), runs("ls")];
    let results = Desk::new().results(TOOLS, &made);
    assert!(
        results[1]["output"].as_str().unwrap().ends_with("/work") && results[3]["exit_code"] == 0,
        "{results:?}"
    );
}

#[test]
fn a_wrapper_gets_the_image_and_one_that_fails_is_no_score() {
    let desk = Desk::new();
    let wrapper = "terminal_backend: wrapper\nimage: tiny:1\nwrapper: [env, 'IMAGE={image}'";
    assert_eq!(desk.shell(&format!("{wrapper}]"), "echo \"$IMAGE's\" $MY_API_KEY")["output"], "tiny:1's");
    assert_eq!(desk.shell(&format!("{wrapper}, sh, -c, '{{command}}']"), "echo \"it's\"")["output"], "it's");

    let noisy = format!(r#"{wrapper}, sh, -c, 'echo banner >&2; [ ! -e down ] && exec "$@"', sh]"#);
    assert_eq!(desk.shell(&noisy, "echo own >&2")["output"], "own");

    let model = scripted(vec![calls(&[runs("touch down"), runs("true")]), says("Done.")]);
    for (settings, status, phrase) in [
        (noisy.as_str(), 1, "banner"),
        ("terminal_backend: wrapper\nwrapper: ['false']", 1, "the wrapper cannot run a command"),
        ("terminal_backend: wrapper\nwrapper: [env, '{image}']\nimage: --privileged", 1, "needs an image"),
        ("terminal_backend: docker", 2, "docs/sandbox.md"),
        ("wrapper: [env]", 2, "terminal_backend: wrapper"),
    ] {
        desk.write(
            "task.yaml",
            &format!("eval_items: [go]\nrewards: [{{word_limit: 1}}]\n{TOOLS}{settings}"),
        );
        desk.score("task.yaml", &model).fails(status, &[phrase]);
    }
    assert!(desk.text("doctor").contains("seccomp confine files"));
}
