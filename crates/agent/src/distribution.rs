//! Toolsets drawn by chance, so that a dataset shows a model many different sets of tools.

use clotho_core::Rng;
use serde::{Deserialize, Serialize, Serializer};

const WEB: &str = "web";
const VISION: &str = "vision";
const IMAGES: &str = "image_gen";
const TERMINAL: &str = "terminal";
const FILE: &str = "file";
const BROWSER: &str = "browser";

/// The ones that distributions choose among.
pub(crate) const TOOLSETS: [&str; 6] = [WEB, VISION, IMAGES, TERMINAL, FILE, BROWSER];

/// Hermes 0.19's, and `none`.
const TABLE: [(&str, &[(&str, u8)]); 18] = [
    ("default", &[(WEB, 100), (VISION, 100), (IMAGES, 100), (TERMINAL, 100), (FILE, 100), (BROWSER, 100)]),
    ("balanced", &[(WEB, 50), (VISION, 50), (IMAGES, 50), (TERMINAL, 50), (FILE, 50), (BROWSER, 50)]),
    ("image_gen", &[(IMAGES, 90), (VISION, 90), (WEB, 55), (TERMINAL, 45)]),
    ("research", &[(WEB, 90), (BROWSER, 70), (VISION, 50), (TERMINAL, 10)]),
    ("science", &[(WEB, 94), (TERMINAL, 94), (FILE, 94), (VISION, 65), (BROWSER, 50), (IMAGES, 15)]),
    ("development", &[(TERMINAL, 80), (FILE, 80), (WEB, 30), (VISION, 10)]),
    ("safe", &[(WEB, 80), (BROWSER, 70), (VISION, 60), (IMAGES, 60)]),
    ("minimal", &[(WEB, 100)]),
    ("terminal_only", &[(TERMINAL, 100), (FILE, 100)]),
    ("terminal_web", &[(TERMINAL, 100), (FILE, 100), (WEB, 100)]),
    ("creative", &[(IMAGES, 90), (VISION, 90), (WEB, 30)]),
    ("reasoning", &[(WEB, 90), (FILE, 60), (TERMINAL, 20)]),
    ("browser_use", &[(BROWSER, 100), (WEB, 80), (VISION, 70)]),
    ("browser_only", &[(BROWSER, 100)]),
    ("browser_tasks", &[(BROWSER, 97), (TERMINAL, 15), (VISION, 12)]),
    ("terminal_tasks", &[(TERMINAL, 97), (FILE, 97), (WEB, 97), (BROWSER, 75), (VISION, 50), (IMAGES, 10)]),
    ("mixed_tasks", &[(BROWSER, 92), (TERMINAL, 92), (FILE, 92), (WEB, 35), (VISION, 15), (IMAGES, 15)]),
    ("none", &[]),
];

/// Keeps the draw apart from the sampling that has the same seed.
const STREAM: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution {
    pub name: &'static str,
    /// Each toolset with its chance in percent, the likeliest first.
    pub odds: &'static [(&'static str, u8)],
}

impl Distribution {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.into_iter().map(|(name, odds)| Self { name, odds })
    }

    pub fn toolsets(self) -> impl Iterator<Item = &'static str> {
        self.odds.iter().map(|(toolset, _)| *toolset)
    }

    /// Each toolset is drawn by itself. If none of those that are there comes up, the likeliest is used.
    pub(crate) fn draw(self, seed: u64, is_there: impl Fn(&str) -> bool) -> Vec<&'static str> {
        let mut rng = Rng::at(&[seed, STREAM]);
        let lucky = self.odds.iter().filter(|(_, percent)| rng.unit() * 100.0 < f64::from(*percent));
        let drawn = Vec::from_iter(lucky.map(|(toolset, _)| *toolset).filter(|it| is_there(it)));
        if drawn.is_empty() { Vec::from_iter(self.toolsets().find(|it| is_there(it))) } else { drawn }
    }

    /// Names those of its toolsets that are not set up, and how to do that.
    pub(crate) fn lacks(self, missing: &[&str]) -> String {
        let web = "give `search_url` or SEARXNG_URL for web";
        let others = "name a server under `mcp_servers` for a browser, vision or image_gen";
        let cures = [(missing.contains(&WEB), web), (missing.iter().any(|it| *it != WEB), others)];
        let cures = Vec::from_iter(cures.into_iter().filter_map(|(applies, cure)| applies.then_some(cure)));
        let (name, missing, cures) = (self.name, missing.join(", "), cures.join(", and "));
        format!("the distribution `{name}` has toolsets that are not configured: {missing}; {cures}")
    }
}

impl std::str::FromStr for Distribution {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::all().find(|it| it.name == name.trim().to_lowercase().replace('-', "_")).ok_or_else(|| {
            let names = Vec::from_iter(Self::all().map(|it| it.name)).join(", ");
            format!("there is no distribution `{name:.80}`; use one of: {names}")
        })
    }
}

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Distribution {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_toolset_comes_up_at_its_odds_and_the_likeliest_fills_an_empty_draw() {
        const DRAWS: u64 = 4000;
        for distribution in Distribution::all() {
            assert!(distribution.odds.is_sorted_by(|a, b| a.1 >= b.1), "{}", distribution.name);
            let draws = Vec::from_iter((0..DRAWS).map(|seed| distribution.draw(seed, |_| true)));
            let chances = distribution.odds.iter().map(|(_, percent)| f64::from(*percent) / 100.0);
            let empty: f64 = chances.clone().map(|chance| 1.0 - chance).product();
            for (nth, (toolset, chance)) in distribution.toolsets().zip(chances).enumerate() {
                let share = draws.iter().filter(|it| it.contains(&toolset)).count() as f64 / DRAWS as f64;
                let expected = chance + if nth == 0 { empty } else { 0.0 };
                assert!((share - expected).abs() < 0.03, "{toolset} in {}: {share}", distribution.name);
            }
        }
    }

    #[test]
    fn a_missing_toolset_is_never_drawn_and_leaves_the_other_draws_alone() {
        let research: Distribution = "Research".parse().unwrap();
        for seed in 0..200 {
            let mut expected = research.draw(seed, |_| true);
            expected.retain(|toolset| *toolset != WEB);
            let expected = if expected.is_empty() { vec![BROWSER] } else { expected };
            assert_eq!(research.draw(seed, |toolset| toolset != WEB), expected);
        }
    }
}
