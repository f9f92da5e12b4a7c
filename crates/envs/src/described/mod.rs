//! Environments that a YAML file describes. The bundled ones with tools are such files too.

mod generated;
mod panel;
mod rewards;
mod scoring;
pub(crate) mod streamed;
mod template;
mod text;

use std::collections::BTreeMap;
use std::path::Path;

use clotho_agent::Agent;
use clotho_core::{Message, Role, Tools};
use clotho_datasets::Column;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::rewards::{Entry, Kind};
use self::scoring::Scoring;
use self::template::{Fields, Template, field, structured, text};
use crate::profile::Profile;
use crate::rows::{Reader, Row, sides};
use crate::{
    EnvError, Environment, Episode, Grade, Item, JudgeChoice, Loaded, Purpose, RewardError, Rollout,
    Services, Source, Workspace, items,
};

/// By name.
pub(crate) const BUNDLED: [(&str, &str); 4] = [
    ("terminal-test", include_str!("../../bundled/terminal-test.yaml")),
    ("swe", include_str!("../../bundled/swe.yaml")),
    ("web-research", include_str!("../../bundled/web-research.yaml")),
    ("tool-calling", include_str!("../../bundled/tool-calling.yaml")),
];

const KEYS: &str = "name description items eval_items dataset_name dataset_split prompt prompt_field system_prompt \
    files rewards max_reward success_at judge train";

/// Its templates say what the columns mean, so none is needed. An answer of `1.50` must not become `1.5`.
static COLUMNS: [Column; 2] = [Column::optional("prompt", &[]), Column::optional("answer", &[])];
/// Where the prompt is looked for, in this order, if nothing says.
const PROMPT_FIELDS: [&str; 11] = [
    "prompt",
    "question",
    "instruction",
    "messages",
    "problem",
    "query",
    "input",
    "prompts",
    "questions",
    "user",
    "human",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    items: Option<Rows>,
    eval_items: Option<Rows>,
    dataset_name: Option<String>,
    dataset_split: Option<String>,
    prompt: Option<Template>,
    prompt_field: Option<String>,
    system_prompt: Option<Template>,
    files: BTreeMap<String, Template>,
    rewards: Vec<Entry>,
    max_reward: Option<f32>,
    success_at: Option<f32>,
    judge: JudgeChoice,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a data file, a hub dataset, or a list of rows")]
enum Rows {
    Named(String),
    Listed(Vec<Value>),
    Generated { generate: generated::Family, count: u16, seed: u64 },
}

struct Described {
    name: String,
    training: Vec<Item>,
    held_out: Vec<Item>,
    agent: Agent,
    scoring: Scoring,
}

pub(crate) fn parse(yaml: &str) -> Result<Map<String, Value>, String> {
    // `answer: no` is a word.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // Every row may use the same anchor.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    match serde_saphyr::from_str_with_options(yaml, options) {
        Ok(Value::Object(keys)) => {
            Ok(keys.into_iter().map(|(key, value)| (key.replace('-', "_"), value)).collect())
        }
        Ok(_) => {
            Err("expected keys such as `items:` and `rewards:`; `clotho env new` writes an example".into())
        }
        Err(error) if matches!(error.without_snippet(), serde_saphyr::Error::Budget { .. }) => Err(
            "it has over 250,000 values, 50,000 aliases or 10,000 merges, or nests over 64 deep; move its rows \
             to a data file, and name that as `items`"
                .into(),
        ),
        Err(error) => Err(format!("this is not valid YAML: {error}")),
    }
}

pub(crate) fn profile(file: &Path, yaml: &str, source: &Source) -> Result<Profile, EnvError> {
    let mut profile = Profile { file: file.display().to_string(), ..Profile::default() };
    profile.config = parse(yaml).map_err(|why| profile.fault(why))?;
    if source.changes.contains_key("dataset_name") {
        profile.config.retain(|key, _| !matches!(key.as_str(), "items" | "eval_items"));
    }
    profile.config.extend(source.changes.clone());
    profile.check_keys(profile.config.keys(), KEYS, true)?;

    #[derive(Deserialize)]
    struct Heading {
        name: Option<String>,
        #[serde(default)]
        train: Map<String, Value>,
    }
    let Heading { name, train } = profile.read()?;
    let name = name.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into());
    let has_tools = ["enabled_toolsets", "distribution", "mcp_servers"]
        .iter()
        .any(|key| profile.config.contains_key(*key));
    Ok(Profile { name: crate::source::slug(&name), train, ..profile }.with_fields(has_tools, Vec::new()))
}

pub(crate) fn load(
    profile: Profile,
    source: &Source,
    purpose: Purpose,
    services: &dyn Services,
) -> Result<Loaded, EnvError> {
    let mut spec: Spec = profile.read()?;
    let (agent, scoring) = equip(&mut spec, &profile, source, services)?;

    let mut reader = Reader { folder: folder(&profile), columns: &COLUMNS, services, skipped: Vec::new() };
    let (items, held_out) = spec.rows(&mut reader, &profile.file, source, purpose)?;
    let mut skipped = reader.skipped;
    let mut convert = |rows: Vec<Row>| {
        let item = |(origin, fields): Row| {
            spec.item(&origin, fields, &scoring.entries)
                .map_err(|why| skipped.push(format!("{origin}: {why}")))
                .ok()
        };
        Vec::from_iter(rows.into_iter().filter_map(item))
    };
    let items = (convert(items), held_out.map(convert));
    let (training, held_out, overlap) = sides(&profile.file, items, purpose, &skipped)?;
    Ok(Loaded {
        env: Box::new(Described { name: profile.name, training, held_out, agent, scoring }),
        skipped,
        overlap,
    })
}

fn equip(
    spec: &mut Spec,
    profile: &Profile,
    source: &Source,
    services: &dyn Services,
) -> Result<(Agent, Scoring), EnvError> {
    let agent = profile.agent(&[], source, services)?;
    let scoring = Scoring::open(spec, folder(profile).to_owned(), profile, services)?;
    let confinement = &agent.settings.confinement;
    if scoring.entries.iter().any(|entry| matches!(entry.kind, Kind::Http(_))) && !confinement.has_network() {
        return Err(profile.fault("an `http` reward asks from inside the sandbox; add `network: true`"));
    } else if scoring.entries.iter().any(Entry::needs_sandbox) && !agent.toolbox.needs_sandbox() {
        confinement.check().map_err(|error| profile.fault(error))?;
    }
    Ok((agent, scoring))
}

fn folder(profile: &Profile) -> &Path {
    Path::new(&profile.file).parent().filter(|it| it.is_dir()).unwrap_or(Path::new("."))
}

impl Spec {
    /// With the held-out ones, if it has its own.
    fn rows(
        &self,
        reader: &mut Reader<'_>,
        file: &str,
        source: &Source,
        purpose: Purpose,
    ) -> Result<(Vec<Row>, Option<Vec<Row>>), EnvError> {
        let split = self.dataset_split.as_deref().unwrap_or("train");
        let dataset = self.dataset_name.clone().map(Rows::Named);
        let own = self.items.as_ref().or(dataset.as_ref());
        let held_out = match (&source.eval_data, &self.eval_items, own) {
            (Some(path), ..) => Some(reader.file(path)?),
            (_, Some(rows), _) => Some(rows.read(reader, &format!("{file}, eval item"), "test")?),
            (_, _, Some(Rows::Named(name))) if source.data.is_none() => reader.companion(name, split)?,
            _ => None,
        };
        let items = match (&source.data, own) {
            _ if held_out.is_some() && !purpose.trains() => Vec::new(),
            (Some(path), _) => reader.file(path)?,
            (_, Some(rows)) => rows.read(reader, &format!("{file}, item"), split)?,
            _ => Vec::new(),
        };
        Ok((items, held_out))
    }

    fn item(&self, origin: &str, mut fields: Fields, entries: &[Entry]) -> Result<Item, String> {
        let column = self.prompt_field.as_deref();
        let mut names = column.into_iter().chain(PROMPT_FIELDS.into_iter().filter(|_| column.is_none()));
        let asked = match &self.prompt {
            Some(template) => template.fill(&fields)?.into(),
            None => {
                // A blank `question` must not fall back on the `user` who asked it.
                let found = names.find(|name| fields.keys().any(|key| key.trim().eq_ignore_ascii_case(name)));
                let name = found.or(column).unwrap_or("prompt");
                field(&fields, name)
                    .cloned()
                    .ok_or_else(|| format!("it has no `{name}`; name its column as `prompt_field`"))?
            }
        };
        let mut prompt = items::prompt(&asked).map_err(|flaw| flaw.to_string())?;
        if let Some(system) = self.system_prompt.as_ref().filter(|_| prompt[0].role != Role::System) {
            prompt.insert(0, Message::new(Role::System, system.fill(&fields)?));
        }
        entries.iter().try_for_each(|entry| entry.check(&fields))?;
        let filled =
            self.files.iter().map(|(path, text)| Ok::<_, String>((path.clone(), text.fill(&fields)?)));
        let mut files = filled.collect::<Result<Vec<_>, _>>()?;
        if let Some(Value::Object(own)) = field(&fields, "files").map(structured) {
            // Parquet gives each row the keys of all.
            files.extend(
                own.iter().filter(|(_, it)| !it.is_null()).map(|(path, it)| (path.clone(), text(it))),
            );
        }
        if let Some(image) = field(&fields, "image").or(field(&fields, "docker_image")).cloned() {
            fields.insert("image".into(), image);
        }
        let tools = field(&fields, "tools").cloned().map(clotho_datasets::schemas).transpose();
        let tools = tools.map_err(|flaw| flaw.to_string())?.and_then(|schemas| Tools::new(&schemas));
        let answer = field(&fields, "answer").map(text).unwrap_or_default();
        Ok(Item { tools, files, fields, ..Item::new(prompt, answer, origin) })
    }
}

impl Rows {
    fn read(&self, reader: &mut Reader<'_>, place: &str, split: &str) -> Result<Vec<Row>, EnvError> {
        let rows = match self {
            Self::Named(name) => return reader.named(name, split),
            Self::Listed(rows) => rows.clone(),
            Self::Generated { generate, count, seed } => generate.rows(*seed, *count),
        };
        let row = |(row, nth): (Value, usize)| match row {
            Value::Object(fields) => (format!("{place} {nth}"), fields),
            prompt => (format!("{place} {nth}"), Map::from_iter([("prompt".into(), json!(prompt))])),
        };
        Ok(rows.into_iter().zip(1..).map(row).collect())
    }
}

impl Environment for Described {
    fn name(&self) -> &str {
        &self.name
    }

    fn training(&self) -> &[Item] {
        &self.training
    }

    fn held_out(&self) -> &[Item] {
        &self.held_out
    }

    fn agent(&self, _: &Item) -> &Agent {
        &self.agent
    }

    fn reward(
        &self,
        item: &Item,
        episode: &Episode,
        workspace: &Workspace<'_>,
    ) -> Result<Grade, RewardError> {
        self.scoring.grade(item, episode, workspace)
    }

    fn review(&self, items: &[&Item], rollouts: &mut [Rollout]) {
        self.scoring.review(items, rollouts);
    }
}

#[cfg(test)]
mod tests {
    use clotho_fixtures::promised::Names;

    use super::*;

    #[test]
    fn no_promised_key_has_gone() {
        let mut names = Names::default();
        crate::profile::known_keys(KEYS, true).iter().for_each(|key| names.add("keys", key));
        names.assert_kept(Path::new("../cli/tests/data/promised/environments.txt"));
    }

    #[test]
    fn every_row_may_use_one_anchor() {
        let keys = parse(&format!("items:\n- &a b\n{}", "- *a\n".repeat(120))).unwrap();
        assert_eq!(keys["items"][120], "b");
    }

    #[test]
    fn too_many_rows_are_sent_to_a_data_file() {
        assert!(parse(&format!("items:\n{}", "- a\n".repeat(250_001))).unwrap_err().contains("data file"));
    }
}
