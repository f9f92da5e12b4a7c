//! What releases have promised: the names that programs use, and the homes that users keep.
//! The flags' snapshot is in `src/promised.rs`.

mod homes;
mod tour;

use std::path::Path;

use clotho_fixtures::promised::Names;

use super::*;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

#[test]
fn no_json_key_or_route_has_gone() {
    let mut tour = tour::Tour::fill();
    tour.visit_the_rest();
    tour.commands.assert_kept(&data("promised/json.txt"));
    tour.routes.assert_kept(&data("promised/routes.txt"));
}

/// `x:type` is an argument, `x?` one that may be left out, and `x=v` one of its choices.
#[test]
fn no_mcp_tool_or_argument_has_gone() {
    let (desk, mut names) = (Desk::for_agents(), Names::default());
    let mut client = desk.connect();
    for tool in client.request("tools/list", json!({}))["tools"].as_array().unwrap() {
        let (subject, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
        let list = |json: &Value| json.as_array().cloned().unwrap_or_default();
        names.add("tools", subject);
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let mut add = |ending: String| names.add(subject, &format!("{name}{}", ending.replace('"', "")));
            add(format!(":{}", property["type"]));
            list(&property["enum"]).iter().for_each(|choice| add(format!("={choice}")));
            if !list(&schema["required"]).contains(&json!(name)) {
                add("?".into());
            }
        }
    }
    names.assert_kept(&data("promised/mcp.txt"));
}

/// `1:x` is the first parameter, and `x?` one with a default.
const PYTHON_NAMES: &str = r#"
import inspect, clotho, clotho.hermes

def show(subject, it):
    for nth, p in enumerate(inspect.signature(it).parameters.values()):
        place = "" if p.kind == p.KEYWORD_ONLY else f"{nth}:"
        print(f"{subject}(): {place}{p.name}", f"{p.name}?" if p.default is not p.empty else "")

print("clotho.hermes:", *(name for name in vars(clotho.hermes) if name[0].isupper() and name != "Any"))
print("clotho:", *clotho.__all__)
for name in clotho.__all__:
    it = getattr(clotho, name)
    if inspect.isfunction(it):
        show(name, it)
    for owner in (each for each in getattr(it, "__mro__", ()) if each.__module__.startswith("clotho")):
        for member in {*vars(owner), *getattr(owner, "__annotations__", ())}:
            if member == "__init__" or member[0] != "_":
                print(f"{name}: {member}")
                if inspect.isfunction(method := getattr(it, member, None)) or inspect.ismethod(method):
                    show(f"{name}.{member}", method)
"#;

#[test]
fn no_python_name_or_parameter_has_gone() {
    let mut python = Command::new("python3");
    let output = python.args(["-Bc", PYTHON_NAMES]).current_dir(data("../../../../python")).output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    Names::parse(str::from_utf8(&output.stdout).unwrap()).assert_kept(&data("promised/python.txt"));
}
