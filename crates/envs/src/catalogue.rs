//! The environments that a name or a look around finds. No code of the user's is run for it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use crate::described::{self, BUNDLED};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "py"];

#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    /// As `ENV` would name it.
    pub name: String,
    /// `bundled`, `yaml`, `python` or `atropos`.
    pub kind: &'static str,
    pub path: Option<PathBuf>,
    pub description: String,
    /// The last that a Python file defines.
    pub class: Option<String>,
}

/// Where an environment's definition is.
pub(crate) enum Definition {
    Bundled(&'static str, &'static str),
    Yaml(PathBuf),
    Python(PathBuf),
    /// A subclass of atroposlib's `BaseEnv`, which makes its own rollouts.
    Atropos(PathBuf),
    /// Prompts and answers alone.
    Quiz,
}

pub fn shelf(home: &Path) -> PathBuf {
    home.join("environments")
}

impl Definition {
    pub fn of(env: &str, home: &Path) -> Self {
        let spelt = env.to_lowercase().replace('_', "-");
        let alias = match spelt.as_str() {
            "hermes-swe" => "swe",
            other => other,
        };
        if let Some((name, yaml)) = BUNDLED.into_iter().find(|(name, _)| *name == alias) {
            return Self::Bundled(name, yaml);
        }
        let is_name =
            !env.contains('/') && !Path::new(env).exists() && crate::bundled::Bundled::named(env).is_none();
        let shelved = EXTENSIONS.iter().map(|extension| shelf(home).join(format!("{env}.{extension}")));
        let path = shelved.filter(|_| is_name).find(|path| path.is_file()).unwrap_or(env.into());
        match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("yaml" | "yml") => Self::Yaml(path),
            Some("py") if clotho_datasets::read_text(&path).is_ok_and(|code| is_atropos(&code)) => {
                Self::Atropos(path)
            }
            Some("py") => Self::Python(path),
            _ => Self::Quiz,
        }
    }
}

/// The file that `env` names, if it is an atroposlib environment.
pub fn atropos_file(env: &str, home: &Path) -> Option<PathBuf> {
    if let Definition::Atropos(path) = Definition::of(env, home) { Some(path) } else { None }
}

/// Of those that are written in YAML.
pub fn bundled_source(name: &str) -> Option<&'static str> {
    BUNDLED.into_iter().find(|(own, _)| *own == name).map(|(_, yaml)| yaml)
}

pub fn is_bundled(name: &str) -> bool {
    crate::bundled::Bundled::named(name).is_some()
        || matches!(Definition::of(name, Path::new("")), Definition::Bundled(..))
}

/// The bundled ones, then those of the home, of `./environments` and of the working folder.
pub fn list(home: &Path) -> Vec<Listed> {
    let quizzes = [
        ("tickets", "Copy one field out of a support ticket"),
        ("gsm8k", "Solve grade-school maths problems"),
    ];
    let bundled = quizzes.map(|(name, about)| (name, about.to_owned())).into_iter();
    let bundled = bundled.chain(BUNDLED.map(|(name, yaml)| (name, about_yaml(yaml).unwrap_or_default())));
    let mut all = Vec::from_iter(bundled.map(|(name, description)| Listed {
        name: name.into(),
        kind: "bundled",
        path: None,
        class: None,
        description,
    }));
    for folder in [shelf(home), "environments".into(), ".".into()] {
        let mut paths =
            Vec::from_iter(std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|it| it.path()));
        paths.sort();
        all.extend(paths.into_iter().filter_map(|path| found(path, folder == shelf(home))));
    }
    all
}

fn found(path: PathBuf, is_shelved: bool) -> Option<Listed> {
    let extension = path.extension()?.to_str().filter(|it| EXTENSIONS.contains(it) && path.is_file())?;
    let text = clotho_datasets::read_text(&path).ok()?;
    let (kind, description) = match extension {
        "py" if is_atropos(&text) => ("atropos", docstring(&text)),
        "py" => ("python", has_reward(&text).then(|| docstring(&text))?),
        _ => ("yaml", about_yaml(&text)?),
    };
    let stem = path.file_stem()?.to_str().filter(|stem| is_shelved && !is_bundled(stem));
    let name = stem.map_or(path.strip_prefix(".").unwrap_or(&path).display().to_string(), str::to_owned);
    let mut classes = text.lines().filter_map(|line| line.strip_prefix("class ")?.split(['(', ':']).next());
    let class = classes.next_back().filter(|_| extension == "py").map(str::to_owned);
    Some(Listed { name, kind, description, class, path: Some(path) })
}

fn about_yaml(yaml: &str) -> Option<String> {
    let keys = described::parse(yaml).ok().filter(|keys| keys.contains_key("rewards"))?;
    Some(keys.get("description").and_then(|it| it.as_str()).unwrap_or_default().into())
}

/// The first line of its first docstring.
fn docstring(code: &str) -> String {
    code.split(r#"""""#).nth(1).and_then(|text| text.trim().lines().next()).unwrap_or_default().into()
}

fn has_reward(code: &str) -> bool {
    static REWARD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\s+(async\s+)?def\s+compute_reward\b").expect("the pattern is valid")
    });
    REWARD.is_match(code)
}

/// A class that names `BaseEnv` as its base, or that collects trajectories and is not one of Hermes's.
fn is_atropos(code: &str) -> bool {
    static SIGNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"(?m)^class\s+\w+\s*\([^)]*\bBaseEnv\b", r"(?m)^\s+async\s+def\s+collect_trajector(y|ies)\b"]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    SIGNS[0].is_match(code)
        || SIGNS[1].is_match(code) && !has_reward(code) && !code.contains("HermesAgentBaseEnv")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_atroposlib_class_is_told_from_one_of_hermes_without_running_it() {
        let collects = "    async def collect_trajectories(self, item):\n";
        for (code, expected) in [
            ("class A(BaseEnv):\n    def compute_reward(self): ...\n".into(), true),
            ("class A(\r\n    Mixin,\r\n    base.BaseEnv,\r\n):\r\n".into(), true),
            (format!("class A(GSM8kEnv):\n{collects}"), true),
            (format!("class A(HermesAgentBaseEnv):\n{collects}"), false),
            ("class Config(BaseEnvConfig):\n# class A(BaseEnv):\n".into(), false),
        ] {
            assert_eq!(is_atropos(&code), expected, "{code}");
        }
    }
}
