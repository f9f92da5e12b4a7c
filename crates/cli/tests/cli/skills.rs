//! `skills install`. What the skills say is tested beside the command line, in `src/skills.rs`.

use super::*;

#[test]
fn skills_go_among_those_of_hermes_and_an_edited_one_is_kept() {
    let desk = Desk::new();
    let (listed, path) = (desk.run("skills list").ok(), ".hermes/skills/clotho/clotho-training/SKILL.md");
    let names = Value::from_iter(listed.as_array().unwrap().iter().map(|skill| skill["name"].clone()));
    assert_eq!(desk.run("skills install").ok()["installed"], names);
    let ours = fs::read_to_string(desk.path(path)).unwrap();
    desk.write(path, "mine");
    assert_eq!(desk.run("skills install").ok()["kept"], json!(["clotho-training"]));
    assert_eq!(fs::read_to_string(desk.path(path)).unwrap(), "mine");
    desk.run("skills install --force").ok();
    desk.run("skills install --output elsewhere").ok();
    for path in [path, "elsewhere/clotho-training/SKILL.md"] {
        assert_eq!(fs::read_to_string(desk.path(path)).unwrap(), ours);
    }
}
