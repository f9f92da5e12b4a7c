//! The tools, as a model calls them. `checks/test_environments.py` has a real MCP server.

use clotho_remote::mock::{Response, Server};

use super::*;
use crate::agents::{calls, runs, says, scripted};

#[test]
fn files_are_written_read_patched_and_found() {
    let name = "it's a/-b $(c).txt";
    let made = [
        ("write_file", json!({ "path": name, "content": "one\ntwo\nthree\n" })),
        ("patch", json!({ "mode": "replace", "path": name, "old_string": "two", "new_string": "2" })),
        (
            "patch",
            json!({ "mode": "patch", "patch": "*** Begin Patch\n*** Add File: ~/new.py\n+three\n*** End Patch" }),
        ),
        ("read_file", json!({ "path": name, "offset": "2", "limit": 1 })),
        ("search_files", json!({ "pattern": "thr+ee" })),
        ("search_files", json!({ "pattern": "*.py", "target": "files" })),
        ("search_files", json!({ "pattern": "e", "output_mode": "count", "file_glob": "*.txt" })),
        ("search_files", json!({ "pattern": "(" })),
        ("read_file", json!({ "file": name })),
    ];
    let results = Desk::new().results("enabled_toolsets: [file]", &made);
    let path = format!("./{name}");
    assert_eq!(results[0], json!({ "bytes_written": 14, "dirs_created": true }));
    assert_eq!(
        results[3],
        json!({ "content": "2|2", "total_lines": 3, "file_size": 12, "truncated": true, "is_binary": false, "is_image": false })
    );
    let found = json!([{ "path": path, "line": 3, "content": "three" }, { "path": "./new.py", "line": 1, "content": "three" }]);
    assert_eq!(results[4]["matches"], found);
    assert_eq!((&results[5]["files"], &results[6]["counts"]), (&json!(["./new.py"]), &json!({ path: 2 })));
    assert!(results[7]["error"].is_string() && results[8]["error"].as_str().unwrap().contains("`path`"));
}

#[test]
fn a_background_command_is_fed_awaited_and_killed() {
    let start = |command| ("terminal", json!({ "command": command, "background": true }));
    let process = |action, nth| {
        ("process", json!({ "action": action, "session_id": format!("proc_{nth}"), "data": "hi" }))
    };
    let made = [
        start("tr a-z A-Z"),
        start("sleep 60"),
        process("submit", 1),
        process("close", 1),
        process("wait", 1),
        process("poll", 2),
        process("kill", 2),
        process("log", 3),
        ("terminal", json!({ "command": "basename $PWD", "workdir": "../tmp" })),
    ];
    let results = Desk::new().results("enabled_toolsets: terminal", &made);
    assert_eq!((&results[4]["output"], &results[4]["exit_code"]), (&json!("HI\n"), &json!(0)));
    assert_eq!((&results[5]["status"], &results[6]["status"]), (&json!("running"), &json!("exited")));
    assert!(results[7]["error"].as_str().unwrap().contains("no process `proc_3`"));
    assert_eq!(results[8], json!({ "output": "tmp", "exit_code": 0, "error": null }));
}

#[test]
fn the_web_is_searched_and_read_but_no_private_address_unless_allowed() {
    let visits = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counted = std::sync::Arc::clone(&visits);
    let inner = Server::start(move |_| {
        Response::new(200, counted.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string())
    })
    .unwrap();
    let elsewhere = inner.url.clone();
    let site = Server::start(move |request| match request.path.split('?').next().unwrap() {
        "/search" => Response::new(
            200,
            json!({ "results": [{ "title": request.path, "url": "u", "content": "c" }] }).to_string(),
        ),
        "/moved" => Response::new(302, "").header("location", &elsewhere),
        _ => Response::new(200, "<title>A &amp; B</title><script>x()</script><p>Hello")
            .header("content-type", "text/html"),
    });
    let (desk, url) = (Desk::new(), site.as_ref().unwrap().url.clone());
    let settings =
        format!("enabled_toolsets: [web]\nsearch_url: {url}\nallow_private_hosts: ['{}']", &url[7..]);
    let urls = json!([
        url,
        format!("{url}/moved"),
        inner.url,
        format!("file://{}", desk.path("tiny.yaml").display())
    ]);
    let results = desk.results(
        &settings,
        &[("web_search", json!({ "query": "a%26b&c" })), ("web_extract", json!({ "urls": urls }))],
    );
    // The mock decodes the path once.
    assert_eq!(results[0]["data"]["web"][0]["title"], "/search?q=a%26b&c&format=json");
    let pages = results[1]["results"].as_array().unwrap();
    assert_eq!((&pages[0]["title"], &pages[0]["content"]), (&json!("A & B"), &json!("Hello")));
    assert!(
        pages[1..3].iter().all(|page| page["error"].as_str().unwrap().contains("private"))
            && pages[3]["error"].is_string()
    );
    assert_eq!(visits.load(std::sync::atomic::Ordering::Relaxed), 0);

    // A search service that answers with anything else is no fault of the model's.
    desk.write(
        "down.yaml",
        &format!(
            "eval_items: [go]\nrewards: [{{word_limit: 1}}]\nenabled_toolsets: [web]\nsearch_url: {}",
            inner.url
        ),
    );
    let model = scripted(vec![calls(&[("web_search", json!({ "query": "a" }))]), says("Done.")]);
    desk.score("down.yaml", &model).fails(1, &["the search service"]);
    desk.score("down.yaml --env.search_url None", &model).fails(2, &["SEARXNG_URL"]);
    desk.score("down.yaml --env.enabled_toolsets browser", &scripted(vec![calls(&[runs("true")])]))
        .fails(2, &["mcp_servers"]);
}
