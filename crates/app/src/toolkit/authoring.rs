//! Finding, reading, writing and checking environments, and which of them an agent may run.
//!
//! YAML can name commands, so it counts as code. Nothing says who wrote a file in the working folder, where an
//! agent's own tools write, so those count as the agent's too.

use std::fs;
use std::path::Path;

use clotho_envs::catalogue::{self, Listed};
use serde::Deserialize;
use serde_json::{Map, json};

use super::tools::{Named, Nothing};
use super::{Bench, Refusal, Reply};
use crate::environments::{example, mark};
use crate::files::{create_private, parent, read_text, write_text};
use crate::home::is_plain_name;

#[derive(Deserialize)]
pub(super) struct Draft {
    name: String,
    #[serde(default)]
    python: bool,
    content: Option<String>,
}

impl Bench {
    pub fn list_environments(&self, _: Nothing) -> Reply {
        let allows = self.permissions()?.allow_agent_code;
        let entry = |env: &Listed| {
            json!({
                "name": env.name, "class_name": env.class, "file_path": env.path, "description": env.description,
                "kind": env.kind, "runnable": allows || self.is_owners(env),
            })
        };
        let all = Vec::from_iter(self.app.environments().iter().map(entry));
        let tips = [
            "Choose one with rl_select_environment, and try it with rl_test_inference before you train.",
            "rl_read_environment shows how one scores, and rl_scaffold_environment writes a new one.",
        ];
        Ok(json!({ "count": all.len(), "environments": all, "tips": tips }))
    }

    pub fn read_environment(&self, Named { name }: Named) -> Reply {
        let env = self.listed(&name)?;
        let content = env
            .path
            .as_deref()
            .map(read_text)
            .transpose()?
            .or(catalogue::bundled_source(&env.name).map(str::to_owned));
        let note = content
            .is_none()
            .then_some("It is built in, and compares replies with answers; see rl_preview_dataset.");
        Ok(
            json!({ "name": env.name, "kind": env.kind, "file_path": env.path, "content": content, "note": note }),
        )
    }

    /// It may write again what it has written, and nothing else. Without consent its code is kept apart, where
    /// neither a queued run nor another environment's `import` can come upon it.
    pub fn scaffold(&self, Draft { name, python, content }: Draft) -> Reply {
        if !is_plain_name(&name) || name.contains('.') {
            return Err(Refusal::new("a name has letters, digits, `_` and `-`, such as my-task"));
        } else if content.as_ref().is_some_and(|text| self.app.redacted(text) != *text) {
            return Err(Refusal::new("that holds a secret; name its variable instead, as `key_env` does"));
        }
        let shelf = catalogue::shelf(self.app.home.root());
        let file = format!("{name}.{}", if python { "py" } else { "yaml" });
        if let Some(text) = &content
            && !self.permissions()?.allow_agent_code
        {
            let path = self.app.home.root().join("drafts").join(file);
            create_private(parent(&path))?;
            write_text(&path, text)?;
            let Refusal { error, .. } = Refusal::needs("to run it", "allow_agent_code");
            let message = format!("Saved as a draft, since {error}, or to move it into {}.", shelf.display());
            return Ok(json!({ "message": message, "name": name, "file_path": path, "content": null }));
        }
        let (path, text) = (shelf.join(file), content.clone().unwrap_or_else(|| example(python)));
        let is_as_left = fs::read(&path).is_ok_and(|now| fs::read(mark(&path)).is_ok_and(|left| left == now));
        if content.is_none() || !is_as_left {
            self.app.new_environment(&name, python)?;
        }
        create_private(parent(&mark(&path)))?;
        write_text(&mark(&path), &text)?;
        write_text(&path, &text)?;
        let message = match self.runnable(&name) {
            Ok(_) => "Written. Try it with rl_check_environment.".into(),
            Err(Refusal { choices: Some(_), .. }) => {
                "Written, but it is no environment yet: YAML needs `rewards`, and a class `compute_reward`."
                    .into()
            }
            Err(refusal) => format!("Written, but {}.", refusal.error),
        };
        Ok(
            json!({ "message": message, "name": name, "file_path": path, "content": content.is_none().then(|| example(python)) }),
        )
    }

    pub fn check_environment(&self, Named { name }: Named) -> Reply {
        let env = self.runnable(&name)?;
        let overrides = self.overrides(Some(&env), &[], &Map::new())?;
        Ok(json!(self.app.check_environment(&env.name, None, [2, 4], &overrides)?))
    }

    pub fn runnable(&self, name: &str) -> Reply<Listed> {
        let env = self.listed(name)?;
        if self.is_owners(&env) || self.permissions()?.allow_agent_code {
            return Ok(env);
        }
        Err(Refusal::needs(
            &format!("running `{}`, which an agent may have written,", env.name),
            "allow_agent_code",
        ))
    }

    /// A file goes by its stem too, as it did in Hermes.
    fn listed(&self, name: &str) -> Reply<Listed> {
        let all = self.app.environments();
        let stem = |name: &str| {
            Path::new(name).with_extension("").file_name().map(|it| it.to_string_lossy().replace('_', "-"))
        };
        let found = all.iter().find(|env| env.name == name);
        let found = found
            .or(all.iter().find(|env| !name.contains(['/', '.']) && stem(&env.name) == stem(name)))
            .cloned();
        found.ok_or_else(|| {
            Refusal::among(
                format!("there is no environment `{name:.80}`"),
                all.into_iter().map(|env| env.name),
            )
        })
    }

    /// An example that is still as we wrote it is nobody's code but ours.
    pub fn is_owners(&self, env: &Listed) -> bool {
        let Some(path) = &env.path else { return true };
        let is_example = || read_text(path).is_ok_and(|text| [false, true].map(example).contains(&text));
        // A file of that name in the working folder would be loaded in its place.
        let is_shelved = parent(path) == catalogue::shelf(self.app.home.root())
            && (Path::new(&env.name) == path || !Path::new(&env.name).exists());
        is_shelved && (!mark(path).exists() || is_example())
    }
}
