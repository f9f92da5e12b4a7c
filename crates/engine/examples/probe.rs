//! Log-probs and adapter gradients, for comparison with transformers and peft.
//!
//! It reads a JSON array of sequences, and differentiates the weighted sum of their log-probs. The
//! log-probs go to stdout; the gradient goes to a safetensors file with PEFT's names and shapes.

use std::error::Error;
use std::path::Path;
use std::{env, io, thread};

use clotho_core::{Backend, Datum, LossOutput, TokenId};
use clotho_engine::{Adapter, BaseModel, Config, Cpu, KernelPath, Local, Model};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde_json::json;

const USAGE: &str = "usage: probe paths | probe MODEL_DIR ADAPTER_DIR KERNEL_PATH GRADIENT_FILE < sequences";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sequence {
    tokens: Vec<TokenId>,
    targets: Vec<usize>,
    /// One for each target.
    weights: Vec<f32>,
    temperature: f32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let answer = match Vec::from_iter(env::args().skip(1)).as_slice() {
        [command] if command == "paths" => {
            json!(Vec::from_iter(KernelPath::available().iter().map(KernelPath::to_string)))
        }
        [model, adapter, kernels, gradient] => {
            let mut backend = open(Path::new(model), Path::new(adapter), kernels.parse()?)?;
            let logprobs = differentiate(&mut backend, serde_json::from_reader(io::stdin().lock())?)?;
            save_gradient(&backend, Path::new(gradient))?;
            json!(logprobs)
        }
        _ => return Err(USAGE.into()),
    };
    println!("{answer}");
    Ok(())
}

fn open(model_dir: &Path, adapter_dir: &Path, kernels: KernelPath) -> Result<Local, Box<dyn Error>> {
    let cpu = Cpu::new(kernels, thread::available_parallelism()?);
    let config = Config::load(model_dir)?;
    let adapter = Adapter::load(adapter_dir, &config, 0)?;
    let model = Model::load(model_dir, config, &cpu)?;
    Ok(Local::new(cpu, model, BaseModel::default(), Some(adapter)))
}

fn differentiate(backend: &mut Local, sequences: Vec<Sequence>) -> Result<Vec<Vec<f32>>, Box<dyn Error>> {
    let (data, weights): (Vec<_>, Vec<_>) = sequences
        .into_iter()
        .map(|Sequence { tokens, targets, weights, temperature }| {
            (Datum { tokens, targets, temperature }, weights)
        })
        .unzip();
    let weighted_sum = |index: usize, logprobs: &[f32]| LossOutput {
        value: logprobs.iter().zip(&weights[index]).map(|(logprob, weight)| logprob * weight).sum(),
        gradient: weights[index].clone(),
    };
    Ok(backend.forward_backward(&data, &weighted_sum)?.into_iter().map(|scored| scored.logprobs).collect())
}

fn save_gradient(backend: &Local, file: &Path) -> Result<(), Box<dyn Error>> {
    let tensors = Vec::from_iter(backend.gradient().map(|(name, gradient)| {
        let matrix = if name.contains("lora_B") { &gradient.transposed() } else { gradient };
        (name, [matrix.rows(), matrix.cols()], Vec::from_iter(matrix.values().flat_map(f32::to_le_bytes)))
    }));
    let views = tensors
        .iter()
        .map(|(name, shape, bytes)| Ok((name, TensorView::new(Dtype::F32, shape.to_vec(), bytes)?)))
        .collect::<Result<Vec<_>, Box<dyn Error>>>()?;
    Ok(safetensors::serialize_to_file(views, None, file)?)
}
