//! `tinker://MODEL/KIND/NAME`.

use std::fmt;
use std::str::FromStr;

/// Its parts are safe in a URL and as the names of folders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    model: String,
    /// SkyRL leaves it out of a sampler's path.
    kind: Option<Kind>,
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With the optimiser's state.
    Training,
    Sampler,
    /// For download.
    External,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Training, Self::Sampler, Self::External];

    pub fn folder(self) -> &'static str {
        match self {
            Self::Training => "weights",
            Self::Sampler => "sampler_weights",
            Self::External => "external_weights",
        }
    }

    /// That saves this kind.
    pub fn route(self) -> &'static str {
        match self {
            Self::Training => "save_weights",
            Self::Sampler => "save_weights_for_sampler",
            Self::External => "save_weights_external",
        }
    }
}

impl Path {
    pub const SCHEME: &str = "tinker://";

    pub fn new(model: &str, kind: Kind, name: &str) -> Result<Self, String> {
        Self::checked(model, Some(kind), name)
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn kind(&self) -> Kind {
        self.kind.unwrap_or(Kind::Sampler)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Among its model's checkpoints.
    pub fn id(&self) -> String {
        self.kind.map_or_else(|| self.name.clone(), |kind| format!("{}/{}", kind.folder(), self.name))
    }

    pub fn is_plain(part: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:=+".contains(&byte);
        (1..=200).contains(&part.len()) && !part.starts_with('.') && part.bytes().all(is_allowed)
    }

    fn checked(model: &str, kind: Option<Kind>, name: &str) -> Result<Self, String> {
        match [model, name].into_iter().find(|part| !Self::is_plain(part)) {
            Some(part) => Err(format!(
                "`{part}` cannot be part of a checkpoint's path; use up to 200 letters, digits, `.`, `_` and `-`"
            )),
            None => Ok(Self { model: model.into(), kind, name: name.into() }),
        }
    }
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("`{text}` is not a checkpoint's path, such as tinker://MODEL/sampler_weights/NAME");
        match Vec::from_iter(text.strip_prefix(Self::SCHEME).ok_or_else(wrong)?.split('/'))[..] {
            [model, name] => Self::checked(model, None, name),
            [model, folder, name] => {
                let kind = Kind::ALL.into_iter().find(|kind| kind.folder() == folder);
                Self::new(model, kind.ok_or_else(wrong)?, name)
            }
            _ => Err(wrong()),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}/{}", Self::SCHEME, self.model, self.id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_are_kept_and_no_path_leaves_its_folder() {
        for (text, kind) in
            [("tinker://a:train:0/weights/x", Kind::Training), ("tinker://m_1/x", Kind::Sampler)]
        {
            let path: Path = text.parse().unwrap();
            assert_eq!((path.to_string().as_str(), path.kind(), path.name()), (text, kind, "x"));
        }
        for text in
            ["m/x", "tinker://m", "tinker://../weights/x", "tinker://m/other/x", "tinker://m/weights/x?y"]
        {
            assert!(text.parse::<Path>().is_err(), "{text}");
        }
    }
}
