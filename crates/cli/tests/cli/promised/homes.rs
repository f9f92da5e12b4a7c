//! Each folder in `tests/data/homes` was written by a release, and is never changed.

use std::collections::BTreeMap;

use super::*;

/// Stands for the working folder in the records that name it.
const DESK: &str = "{DESK}";
/// What the release itself said of the home.
const SEEN: &str = "seen.json";

#[test]
fn every_released_home_opens_whole() {
    let homes = Vec::from_iter(fs::read_dir(data("homes")).unwrap());
    assert!(!homes.is_empty());
    for home in homes {
        let desk = Desk(TempDir::new().unwrap());
        copy(&home.unwrap().path(), desk.0.path(), [DESK, &place(&desk)]);
        let seen: BTreeMap<String, Value> =
            serde_json::from_slice(&fs::read(desk.path(SEEN)).unwrap()).unwrap();
        for (line, then) in seen {
            assert_holds(&look(&desk, &line), &then, &line);
        }
        tour::go_on(&desk);
    }
}

#[test]
#[ignore = "run once, for a release that stores something new"]
fn write_the_home_of_this_version() {
    let (desk, folder) = (tour::Tour::fill().desk, data("homes").join(env!("CARGO_PKG_VERSION")));
    assert!(!folder.exists(), "a released home is never written again; raise the version");
    let each = |list: &str, key: &str, verb: &str| {
        let all = desk.run(list).ok();
        Vec::from_iter(
            all.as_array().unwrap().iter().map(|it| format!("{verb} {}", it[key].as_str().unwrap())),
        )
    };
    let lists = ["list", "run list", "adapter list", "adapter history", "config show"].map(String::from);
    let exports = ["openai", "dpo", "kto"].map(|format| format!("export --format {format} --output -"));
    let lines = [
        [&lists[..], &exports].concat(),
        each("list", "id", "show"),
        each("run list", "run_id", "run results"),
        each("adapter list", "name", "adapter show"),
    ];
    let seen = BTreeMap::from_iter(lines.concat().into_iter().map(|line| (line.clone(), look(&desk, &line))));
    desk.write(SEEN, &format!("{}\n", json!(seen)));
    copy(desk.0.path(), &folder, [&place(&desk), DESK]);
}

fn place(desk: &Desk) -> String {
    desk.0.path().canonicalize().unwrap().display().to_string()
}

fn look(desk: &Desk, line: &str) -> Value {
    match line.starts_with("export") {
        true => desk.text(line).lines().map(|row| row.parse::<Value>().unwrap()).collect(),
        false => desk.run(line).ok(),
    }
}

/// A later version may say more, and nothing less.
fn assert_holds(now: &Value, then: &Value, at: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(key, then)| assert_holds(&now[key], then, &format!("{at}.{key}")));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, &format!("{at}[]")));
        }
        _ => assert_eq!(now, then, "{at}"),
    }
}

fn copy(from: &Path, to: &Path, respelling @ [old, new]: [&str; 2]) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().flatten() {
            copy(&entry.path(), &to.join(entry.file_name()), respelling);
        }
    } else {
        let text = String::from_utf8(fs::read(from).unwrap());
        fs::write(to, text.map_or_else(|it| it.into_bytes(), |text| text.replace(old, new).into())).unwrap();
    }
}
