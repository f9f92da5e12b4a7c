//! Environments that a Python class defines. The class has the items and the reward; the loop, the tools
//! and the sandbox stay here.

mod package;
mod requests;
mod worker;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use clotho_agent::Agent;
use clotho_core::{Policy, openai};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub use self::package::supply;
use self::requests::{Desk, ROLLOUT};
use self::worker::{Step, Worker, lock};
use crate::profile::{Field, Profile};
use crate::rows::{Reader, sides};
use crate::{
    EnvError, Environment, Episode, Grade, Item, Loaded, Purpose, RewardError, Services, Source, Workspace,
};

/// As in Hermes, where a class that names no toolset has them all.
const TOOLSETS: [&str; 2] = ["terminal", "file"];

#[derive(Deserialize)]
struct Opened {
    name: String,
    config: Map<String, Value>,
    chosen: HashSet<String>,
    fields: Vec<Field>,
    undeclared: Vec<String>,
    servers: Vec<Map<String, Value>>,
    uses_server: bool,
    evaluates_itself: bool,
    never_called: Vec<String>,
}

#[derive(Deserialize)]
struct Listed {
    training: Vec<Spec>,
    held_out: Option<Vec<Spec>>,
    skipped: Vec<String>,
    is_capped: bool,
    one_loop: bool,
}

#[derive(Deserialize)]
struct Spec {
    number: usize,
    origin: String,
    prompt: Vec<Value>,
    files: Vec<(String, String)>,
    answer: Value,
    image: Value,
    digest: String,
}

struct Class {
    name: String,
    worker: Worker,
    training: Vec<Item>,
    held_out: Vec<Item>,
    /// By an item's origin: Python's number for it, and whether it is held out.
    numbers: HashMap<String, (usize, bool)>,
    agent: Agent,
    server: Option<Mutex<Box<dyn Policy + Send>>>,
    limits: Limits,
    /// Rewards that share a loop take turns, so that waiting for one is not held against the next.
    turn: Option<Mutex<()>>,
}

#[derive(Deserialize)]
struct Limits {
    worker_timeout: f64,
    max_token_length: usize,
}

pub(crate) fn profile(file: &Path, source: &Source, services: &dyn Services) -> Result<Profile, EnvError> {
    open(file, source, services).map(|(profile, ..)| profile)
}

fn open(
    file: &Path,
    source: &Source,
    services: &dyn Services,
) -> Result<(Profile, Opened, Worker), EnvError> {
    let mut profile = Profile { file: file.display().to_string(), ..Profile::default() };
    std::fs::metadata(file).map_err(|error| profile.fault(format!("{error}; check the path")))?;
    let package = supply(services.home()).map_err(|error| {
        EnvError::Failed(format!("cannot write the Python package in {}: {error}", services.home().display()))
    })?;
    let python = source.python.as_deref().unwrap_or(Path::new("python3"));
    let worker = Worker::start(python, &package, services.interrupt()).map_err(|error| {
        profile.fault(format!("cannot run {}: {error}; name an interpreter with --python", python.display()))
    })?;
    let mut reader = Reader { folder: Path::new("."), columns: &[], services, skipped: Vec::new() };
    let arguments = json!({ "file": profile.file, "changes": source.changes });
    let opened: Opened = prepare(&worker, ("open", arguments), &mut reader, &profile, None)?;
    profile.check_keys(opened.undeclared.iter().filter(|key| source.changes.contains_key(*key)), "", true)?;
    profile.config =
        opened.config.clone().into_iter().filter(|(key, _)| opened.chosen.contains(key)).collect();
    (profile.name, profile.servers) = (crate::source::slug(&opened.name), opened.servers.clone());
    Ok((profile.with_fields(true, opened.fields.clone()), opened, worker))
}

/// A method that runs before any rollout. It may ask for rows, and with an agent for the tools.
fn prepare<T: serde::de::DeserializeOwned>(
    worker: &Worker,
    (method, arguments): (&str, Value),
    reader: &mut Reader<'_>,
    profile: &Profile,
    desk: Option<&Desk<'_>>,
) -> Result<T, EnvError> {
    let call = worker.begin(method, arguments, Duration::MAX);
    loop {
        let (ticket, ask) = match call.next() {
            Ok(Step::Ask(ticket, ask)) => (ticket, ask),
            Ok(Step::Done(value)) => {
                return serde_json::from_value(value).map_err(|error| profile.fault(error));
            }
            Err(_) if reader.services.interrupt().is_raised() => return Err(EnvError::Interrupted),
            Err(error) => return Err(profile.fault(error)),
        };
        let answer = match (ask["name"].as_str().zip(ask["split"].as_str()), desk) {
            (Some((name, split)), _) => {
                reader.named(name, split).map(|rows| json!(rows)).map_err(|it| it.to_string())
            }
            (_, Some(desk)) => desk.serve(ask),
            _ => Err("this works only once the class has been made".into()),
        };
        call.answerer()(ticket, answer);
    }
}

pub(crate) fn load(
    file: &Path,
    source: &Source,
    purpose: Purpose,
    services: &dyn Services,
) -> Result<Loaded, EnvError> {
    let (profile, opened, worker) = open(file, source, services)?;
    for name in &opened.never_called {
        services.warn(&format!(
            "{}: `{name}` is not used; Clotho runs the rollouts, with `enabled_toolsets`",
            profile.file
        ));
    }
    let mut class = Class {
        agent: profile.agent(&TOOLSETS, source, services)?,
        server: opened.uses_server.then(|| services.server()).transpose()?.flatten().map(Mutex::new),
        limits: serde_json::from_value(opened.config.into()).map_err(|error| profile.fault(error))?,
        name: profile.name.clone(),
        worker,
        turn: None,
        training: Vec::new(),
        held_out: Vec::new(),
        numbers: HashMap::new(),
    };
    let mut reader = Reader {
        folder: file.parent().unwrap_or(Path::new(".")),
        columns: &[],
        services,
        skipped: Vec::new(),
    };
    let [data, eval_data] =
        [&source.data, &source.eval_data].map(|path| path.as_ref().map(|it| reader.file(it)).transpose());
    let arguments = json!({ "trains": purpose.trains(), "data": data?, "eval_data": eval_data? });
    let listed: Listed =
        prepare(&class.worker, ("load", arguments), &mut reader, &profile, Some(&class.desk(None)))?;
    if listed.is_capped {
        services.warn(&format!(
            "{}: the first {} items are used; `max_items` allows more",
            profile.file,
            listed.training.len()
        ));
    }
    let (mut skipped, mut numbers) = ([reader.skipped, listed.skipped].concat(), HashMap::new());
    let mut convert = |specs: Vec<Spec>| {
        let item = |spec: Spec| {
            let prompt = spec.prompt.iter().map(openai::read_message).collect::<Result<_, _>>();
            let prompt = prompt.map_err(|why| skipped.push(format!("{}: {why}", spec.origin))).ok()?;
            // One row may have been made into several items.
            let origin = if numbers.contains_key(&spec.origin) {
                format!("{} ({})", spec.origin, spec.number)
            } else {
                spec.origin
            };
            numbers.insert(origin.clone(), (spec.number, false));
            let fields =
                Map::from_iter([("image".into(), spec.image), ("digest".into(), spec.digest.into())]);
            Some(Item {
                files: spec.files,
                fields,
                ..Item::new(prompt, spec.answer.as_str().unwrap_or_default(), origin)
            })
        };
        Vec::from_iter(specs.into_iter().filter_map(item))
    };
    let items = (convert(listed.training), listed.held_out.map(convert));
    // Its own `evaluate` may keep its items anywhere.
    let needs_none = opened.evaluates_itself && purpose == Purpose::Evaluate && items.1.is_none();
    let purpose = if needs_none { Purpose::Train { evaluate: false } } else { purpose };
    let overlap;
    class.turn = listed.one_loop.then(Mutex::default);
    (class.training, class.held_out, overlap) = sides(&profile.file, items, purpose, &skipped)?;
    class
        .held_out
        .iter()
        .for_each(|item| _ = numbers.entry(item.origin.clone()).and_modify(|it| it.1 = true));
    class.numbers = numbers;
    Ok(Loaded { env: Box::new(class), skipped, overlap })
}

impl Class {
    fn desk<'a>(&'a self, rollout: Option<&'a Workspace<'a>>) -> Desk<'a> {
        let (server, max_tokens) = (self.server.as_ref(), self.limits.max_token_length);
        Desk { agent: &self.agent, server, max_tokens, rollout, asked: 0.into(), others: Mutex::default() }
    }

    /// A failure of the sandbox or the model fails the method even if that catches it, as Hermes's files
    /// do in order to score it 0.
    fn run(&self, method: &str, arguments: Value, rollout: Option<&Workspace<'_>>) -> Result<Value, String> {
        let limit =
            Duration::try_from_secs_f64(self.limits.worker_timeout).ok().filter(|_| method != "evaluate");
        let (call, desk) =
            (self.worker.begin(method, arguments, limit.unwrap_or(Duration::MAX)), self.desk(rollout));
        let (answer, failure) = (call.answerer(), Mutex::new(None));
        let value = std::thread::scope(|scope| {
            loop {
                let (ticket, ask) = match call.next()? {
                    Step::Done(value) => return Ok::<_, String>(value),
                    Step::Ask(ticket, ask) => (ticket, ask),
                };
                let (desk, failure) = (&desk, &failure);
                scope.spawn(move || {
                    answer(ticket, desk.serve(ask).inspect_err(|why| *lock(failure) = Some(why.clone())))
                });
            }
        })?;
        lock(&failure).take().map_or(Ok(value), Err)
    }
}

impl Environment for Class {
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
        if episode.is_still_thinking() {
            return Ok(Grade::default());
        }
        let (number, is_held_out) = self.numbers[&item.origin];
        let arguments = json!({ "number": number, "is_held_out": is_held_out, "task": ROLLOUT, "result": requests::result(episode) });
        let _turn = self.turn.as_ref().map(lock);
        let reward = self.run("reward", arguments, Some(workspace));
        let reward =
            reward.map_err(|why| RewardError(format!("compute_reward failed on {}: {why}", item.origin)))?;
        Ok(Grade::from(reward.as_f64().unwrap_or(f64::NAN) as f32))
    }

    fn report(&self) -> Result<BTreeMap<String, f64>, RewardError> {
        let figures = self
            .run("report", json!({}), None)
            .map_err(|why| RewardError(format!("wandb_log failed: {why}")))?;
        let figures = figures.as_object().into_iter().flatten();
        Ok(figures.filter_map(|(name, value)| Some((name.clone(), value.as_f64()?))).collect())
    }

    fn own_evaluation(&self) -> Result<Option<Value>, RewardError> {
        let logged = self
            .run("evaluate", json!({}), None)
            .map_err(|why| RewardError(format!("evaluate failed: {why}")))?;
        Ok(Some(logged).filter(|logged| logged["held_out"] != true))
    }
}
