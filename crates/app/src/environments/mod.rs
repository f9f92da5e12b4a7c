//! `env list`, `env new` and `env link`. `env check` is in `checking`.

mod checking;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use clotho_envs::Field;
pub use clotho_envs::catalogue::Listed;
use clotho_envs::catalogue::{self, is_bundled};
use serde::Serialize;
use serde_json::json;

pub use self::checking::{Checked, Sampled};
use crate::files::{create_private, parent};
use crate::home::is_plain_name;
use crate::services::Host;
use crate::settings::Settings;
use crate::{App, AppError, Result};

const YAML: &str = include_str!("../../../../examples/word_limit.yaml");
const PYTHON: &str = include_str!("../../../../examples/tests_pass_env.py");
/// Prints the first folder of packages that may be written to.
const FIND_SITE: &str = "import os, site, sysconfig
own = sysconfig.get_path('purelib')
print(own if os.access(own, os.W_OK) or not site.ENABLE_USER_SITE else site.getusersitepackages())";

#[derive(Debug, Serialize)]
pub struct Scaffold {
    /// As `ENV` would name it.
    pub name: String,
    pub path: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct Linked {
    pub package: PathBuf,
    /// Deleting it undoes the link.
    pub file: PathBuf,
}

/// What a new environment starts as.
pub(crate) fn example(python: bool) -> String {
    if python { PYTHON } else { YAML }.replace("    name = \"tests-pass\"\n", "")
}

/// Where a copy is kept of an environment as an agent left it, which marks it as the agent's.
pub(crate) fn mark(path: &Path) -> PathBuf {
    parent(path).join(".agent").join(path.file_name().unwrap_or_default())
}

impl App {
    pub fn environments(&self) -> Vec<Listed> {
        catalogue::list(self.home.root())
    }

    /// Those of its config that are its own.
    pub(crate) fn environment_fields(&self, env: &str, settings: &Settings) -> Result<Vec<Field>> {
        match catalogue::atropos_file(env, self.home.root()) {
            Some(path) => self.atropos_fields(path, settings),
            None => Ok(clotho_envs::profile(&settings.source(env), &Host::new(self, settings))?.fields),
        }
    }

    /// A plain name goes in the home, and a file's name where it says. Nothing is ever replaced.
    pub fn new_environment(&self, name: &str, python: bool) -> Result<Scaffold> {
        let shelf = catalogue::shelf(self.home.root());
        let path = match Path::new(name).extension().and_then(|it| it.to_str()) {
            Some("py") => name.into(),
            Some("yaml" | "yml") if !python => name.into(),
            None if is_plain_name(name) && !is_bundled(name) => {
                create_private(&shelf)?;
                let taken = ["yaml", "yml", "py"]
                    .map(|it| shelf.join(name).with_extension(it))
                    .into_iter()
                    .find(|it| it.exists());
                taken.unwrap_or_else(|| shelf.join(name).with_extension(if python { "py" } else { "yaml" }))
            }
            _ => {
                return Err(AppError::Input(format!(
                    "`{name}` will not do; give a name of your own, such as my-task, or a file that ends in {}",
                    if python { ".py" } else { ".yaml or .py" }
                )));
            }
        };
        let text = example(path.extension().is_some_and(|it| it == "py"));
        match File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => {
                _ = fs::remove_file(mark(&path));
                Ok(Scaffold { name: name.into(), path })
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(AppError::Input(format!("{} exists already; choose another name", path.display())))
            }
            Err(error) => Err(AppError::io(&path)(error)),
        }
    }

    /// Lets that interpreter import the package without us, for `python my_env.py process` and for editors.
    pub fn link_python(&self, python: &Path) -> Result<Linked> {
        let asked =
            Command::new(python).args(["-c", FIND_SITE]).output().ok().filter(|it| it.status.success());
        let site = asked.and_then(|it| String::from_utf8(it.stdout).ok()).ok_or_else(|| {
            AppError::Input(format!("cannot run {}; name an interpreter with --python", python.display()))
        })?;
        let package =
            clotho_envs::python::supply(self.home.root()).map_err(AppError::io(self.home.root()))?;
        let (site, path) = (Path::new(site.trim_end_matches('\n')), json!(package.to_string_lossy()));
        // If the home is deleted, the interpreter must still start in silence.
        let hook =
            format!("import os; os.path.isdir({path}) and __import__('clotho_imports').install_for_script()");
        let file = site.join("clotho.pth");
        let written = fs::create_dir_all(site)
            .and_then(|()| fs::write(&file, format!("{}\n{hook}\n", package.display())));
        written.map_err(AppError::io(&file)).map(|()| Linked { package, file })
    }
}
