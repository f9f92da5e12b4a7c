//! The environments that need only a name.

use clotho_core::Role;
use clotho_remote::{Hub, RepoKind};
use serde_json::{Map, Value};

use crate::items::DataFile;
use crate::reward::Reward;
use crate::split::Side;
use crate::{EnvError, Item, Rule};

const NAMES: [(&str, Bundled); 3] =
    [("tickets", Bundled::Tickets), ("gsm8k", Bundled::Gsm8k), ("gsm8k_tinker", Bundled::Gsm8k)];

const GSM8K_DATASET: &str = "openai/gsm8k";
const GSM8K_INSTRUCTION: &str = r"Work it out, then give the final number in \boxed{}.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bundled {
    /// Copy one field out of a support ticket, and say nothing else.
    Tickets,
    /// Grade-school maths (Cobbe et al., 2021).
    Gsm8k,
}

/// The settings that a bundled environment brings, without loading it. Empty for any other.
pub(crate) fn defaults(env: &str) -> Map<String, Value> {
    let settings: &[(&str, Value)] = match Bundled::named(env) {
        // Chosen on a split of the training rows. With longer replies, copying out a whole sentence
        // earns partial credit and the model settles there; large groups find the rare right reply.
        Some(Bundled::Tickets) => &[
            ("max_tokens", 10.into()),
            ("group_size", 16.into()),
            ("refill_rounds", 2.into()),
            ("lr", 3e-4.into()),
            ("steps", 60.into()),
        ],
        Some(Bundled::Gsm8k) => &[("max_tokens", 256.into())],
        None => &[],
    };
    settings.iter().map(|(key, value)| (key.to_string(), value.clone())).collect()
}

impl Bundled {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace('-', "_");
        NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, bundled)| bundled)
    }

    /// The name that `typo` was probably meant to be.
    pub fn nearest(typo: &str) -> Option<&'static str> {
        let typo = typo.to_lowercase();
        let names =
            NAMES.into_iter().map(|(name, _)| name).chain(crate::described::BUNDLED.map(|(name, _)| name));
        names.into_iter().find(|name| strsim::damerau_levenshtein(name, &typo) <= 2)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Tickets => "tickets",
            Self::Gsm8k => "gsm8k",
        }
    }

    pub fn reward(self) -> Reward {
        match self {
            Self::Tickets => Reward::Share,
            Self::Gsm8k => Reward::Rule(Rule::Number),
        }
    }

    pub fn is_downloaded(self) -> bool {
        self == Self::Gsm8k
    }

    pub fn file(self, side: Side, hub: &Hub) -> Result<DataFile, EnvError> {
        match (self, side) {
            (Self::Tickets, Side::Training) => {
                Ok(DataFile::built_in("tickets/train.jsonl", include_str!("../data/tickets/train.jsonl")))
            }
            (Self::Tickets, Side::HeldOut) => {
                Ok(DataFile::built_in("tickets/test.jsonl", include_str!("../data/tickets/test.jsonl")))
            }
            (Self::Gsm8k, _) => {
                let file = match side {
                    Side::Training => "main/train-00000-of-00001.parquet",
                    Side::HeldOut => "main/test-00000-of-00001.parquet",
                };
                let instead = "name files of `question` and `answer`: --data FILE to train on, --eval-data FILE to score on";
                let path = hub.repo(RepoKind::Dataset, GSM8K_DATASET, None).and_then(|repo| repo.get(file));
                Ok(DataFile::downloaded(GSM8K_DATASET, file, path.map_err(EnvError::download(instead))?))
            }
        }
    }

    /// Turns a row's prompt into the one that the model sees.
    pub fn instruct(self, item: &mut Item) {
        let question = item.prompt.iter_mut().rfind(|message| message.role == Role::User);
        if let (Self::Gsm8k, Some(question)) = (self, question) {
            question.content = format!("{}\n\n{GSM8K_INSTRUCTION}", question.content.trim_end());
        }
    }
}
