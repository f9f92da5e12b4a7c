//! Which files are read and written. Nothing that exists is replaced.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::Request;
use super::settings::Settings;
use crate::delivering::{FileFormat, refusal};
use crate::{AppError, Result};

pub(super) struct Plan {
    pub inputs: Vec<PathBuf>,
    /// A folder, if the input is one.
    pub output: PathBuf,
    pub is_folder: bool,
    /// One for each input.
    pub outputs: Vec<PathBuf>,
    pub file_format: FileFormat,
    pub metrics: PathBuf,
}

impl Plan {
    pub fn of(request: &Request, settings: &Settings) -> Result<Self> {
        let Request { input, output, delivery, .. } = request;
        let suffix = &settings.output.output_suffix;
        let plan = if input.is_dir() {
            // `.` has no name of its own.
            let named = if input.file_name().is_some() {
                input.clone()
            } else {
                input.canonicalize().map_err(AppError::io(input))?
            };
            let name = named.file_name().unwrap_or_default().display();
            let output = output.clone().unwrap_or_else(|| named.with_file_name(format!("{name}{suffix}")));
            if FileFormat::of(&output).is_some() {
                return Err(refusal(
                    &output,
                    "the input is a folder, so the output is one; use --file-format for its files",
                ));
            }
            let (inputs, file_format) = (jsonl_files(input)?, delivery.file_format.unwrap_or_default());
            let placed = |file: &PathBuf| output.join(file.file_name().unwrap_or_default());
            let outputs =
                Vec::from_iter(inputs.iter().map(|it| beside(&placed(it), &format!(".{file_format}"))));
            let mut taken = HashSet::new();
            if let Some((twin, _)) = inputs.iter().zip(&outputs).find(|(_, it)| !taken.insert(*it)) {
                return Err(refusal(
                    twin,
                    "another file here has this name but for its ending; move one of them",
                ));
            }
            let metrics = output.join(&settings.metrics.output_file);
            Self { outputs, inputs, output, is_folder: true, file_format, metrics }
        } else if input.exists() {
            let extension = delivery.file_format.unwrap_or_default();
            let output = output.clone().unwrap_or_else(|| beside(input, &format!("{suffix}.{extension}")));
            let file_format = delivery.file_format_of(&output)?.unwrap_or_default();
            let (outputs, metrics) = (vec![output.clone()], beside(&output, "_metrics.json"));
            Self { inputs: vec![input.clone()], output, is_folder: false, outputs, file_format, metrics }
        } else {
            return Err(refusal(input, "no such file or folder; check --data"));
        };
        let is_empty_folder = fs::read_dir(&plan.output).is_ok_and(|mut entries| entries.next().is_none());
        let is_taken = plan.output.symlink_metadata().is_ok() && !(plan.is_folder && is_empty_folder);
        if is_taken && !request.dry_run {
            return Err(refusal(
                &plan.output,
                "this exists, and is never overwritten; move it, or name another --output",
            ));
        } else if !plan.is_folder && !input.is_file() && request.reads_twice() {
            return Err(refusal(
                input,
                "--strict and --sample-percent read a file twice; save this stream to one first",
            ));
        }
        Ok(plan)
    }
}

fn jsonl_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(AppError::io(folder))?.flatten();
    let paths =
        entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|it| it.path());
    let is_jsonl =
        |path: &Path| unzipped(path).extension().is_some_and(|it| it.eq_ignore_ascii_case("jsonl"));
    let mut files = Vec::from_iter(paths.filter(|it| is_jsonl(it) && it.is_file()));
    files.sort();
    // The batch files of a run hold the same rows again, and those that its filters left out.
    let merged = folder.join("trajectories.jsonl");
    if files.contains(&merged) && files.contains(&folder.join("batch_0.jsonl")) {
        return Ok(vec![merged]);
    }
    if files.is_empty() {
        Err(refusal(folder, "this folder has no .jsonl file; name a file, or another folder"))
    } else {
        Ok(files)
    }
}

/// `path` with `ending` in place of its extension, and of `.gz` after that.
fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = unzipped(path).file_stem().unwrap_or_default().to_owned();
    name.push(ending);
    path.with_file_name(name)
}

fn unzipped(path: &Path) -> PathBuf {
    let is_gzipped = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz"));
    if is_gzipped { path.with_extension("") } else { path.into() }
}
