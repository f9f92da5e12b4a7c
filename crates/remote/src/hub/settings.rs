//! The variables of Python's `huggingface_hub`, with its order of precedence.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Not `Debug`: it holds the token.
#[derive(Clone)]
pub struct Settings {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    pub idle_timeout: Duration,
}

impl Settings {
    pub fn from_env(var: impl Fn(&str) -> Option<String>) -> Self {
        let var = |name: &str| var(name).and_then(non_blank);
        let user_home = PathBuf::from(var("HOME").or_else(|| var("USERPROFILE")).unwrap_or_default());
        // No shell expands the `~` of a value in a `.env` file.
        let path = |name: &str| {
            let path = PathBuf::from(var(name)?);
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home.join(rest)))
        };
        let home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache")).join("huggingface")
        });
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        Self {
            endpoint: var("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            token: var("HF_TOKEN").or_else(|| non_blank(fs::read_to_string(token_file).ok()?)),
            offline: var("HF_HUB_OFFLINE")
                .or_else(|| var("TRANSFORMERS_OFFLINE"))
                .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true")),
            idle_timeout: var("HF_HUB_DOWNLOAD_TIMEOUT")
                .and_then(|seconds| seconds.parse::<u32>().ok().filter(|&seconds| seconds > 0))
                .map_or(DEFAULT_IDLE_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        }
    }
}

fn non_blank(value: String) -> Option<String> {
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(vars: &[(&str, &str)]) -> Settings {
        Settings::from_env(|name| vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned()))
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let vars = [
            ("HF_HUB_CACHE", "~/a"),
            ("HUGGINGFACE_HUB_CACHE", "/b"),
            ("HF_HOME", "/c"),
            ("XDG_CACHE_HOME", "/d"),
            ("HOME", "/e"),
        ];
        let caches = ["/e/a", "/b", "/c/hub", "/d/huggingface/hub", "/e/.cache/huggingface/hub"];
        for (first, cache) in caches.into_iter().enumerate() {
            assert_eq!(settings(&vars[first..]).cache, PathBuf::from(cache));
        }
    }

    #[test]
    fn the_token_comes_from_the_variable_and_then_the_file() {
        let dir = tempfile::tempdir().unwrap();
        let home = ("HF_HOME", dir.path().to_str().unwrap());
        assert_eq!(settings(&[home]).token, None);
        fs::write(dir.path().join("token"), "saved\n").unwrap();
        assert_eq!(settings(&[home, ("HF_TOKEN", "")]).token.unwrap(), "saved");
        assert_eq!(settings(&[home, ("HF_TOKEN", "given")]).token.unwrap(), "given");
    }

    #[test]
    fn only_pythons_true_values_mean_offline() {
        let offline =
            ["1", "TRUE", "on", "0", "false", ""].map(|v| settings(&[("HF_HUB_OFFLINE", v)]).offline);
        assert_eq!(offline, [true, true, true, false, false, false]);
    }
}
