//! The engine's side of `bench/run`, on random tokens. It prints seconds, as JSON.
//!
//! Usage: `speed WORK MODEL_DIR KERNELS THREADS NUMBER…`, where the work and its numbers are one of:
//!
//! - `products ROWS`: the processor's peak, and the model's largest products, in FLOP/s;
//! - `sample SEQUENCES PROMPT REPLY`: reading prompts that share nothing, and then decoding;
//! - `phases GROUPS SEQUENCES PROMPT REPLY`: a step of GRPO, with the arithmetic that each phase needs;
//! - `train SEQUENCES PROMPT REPLY RECOMPUTE`: a step on replies to one prompt.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use clotho_core::{Adam, Backend, Datum, LossOutput, Rng, SampleRequest, TokenId};
use clotho_engine::{Adapter, BaseModel, Budget, Config, Cpu, Local, Model};
use clotho_kernels::{Matrix, Out, Packed, Product, Rhs};
use serde::Deserialize;
use serde_json::{Value, json};

const RANK: usize = 32;
const REPEATS: usize = 2;

/// As `config.json` has it.
#[derive(Clone, Copy, Deserialize)]
struct Shape {
    num_hidden_layers: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    vocab_size: usize,
}

type Outcome<T = Value> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [work, dir, kernels, threads, numbers @ ..] = args.as_slice() else {
        return Err("usage: speed WORK MODEL_DIR KERNELS THREADS NUMBER…".into());
    };
    let numbers: Vec<usize> = numbers.iter().map(|number| number.parse()).collect::<Result<_, _>>()?;
    let (cpu, config) = (Cpu::new(kernels.parse()?, threads.parse()?), Config::load(Path::new(dir))?);
    let shape: Shape = serde_json::from_slice(&std::fs::read(Path::new(dir).join("config.json"))?)?;
    let open = |cpu: Cpu, trains: bool| -> Outcome<Local> {
        let adapter = trains.then(|| Adapter::new(&config, RANK, 32.0, 0));
        let model = Model::load(Path::new(dir), config.clone(), &cpu)?;
        Ok(Local::new(cpu, model, BaseModel::default(), adapter))
    };
    let figures = match (work.as_str(), &numbers[..]) {
        ("products", &[rows]) => products(&cpu, shape, rows),
        ("sample", &[sequences, prompt, reply]) => {
            let [read, decode] = sample(&mut open(cpu, false)?, &requests([sequences, 1, prompt, reply]))?;
            json!({ "read": read, "decode": decode })
        }
        ("phases", &[groups, size, prompt, reply]) => {
            phases(&mut open(cpu, true)?, shape, [groups, size, prompt, reply])?
        }
        ("train", &[sequences, prompt, reply, recompute]) => {
            let mut backend =
                open(cpu, true)?.with_budget(Budget { recompute: recompute > 0, ..Budget::default() });
            let data = data(&requests([1, sequences, prompt, reply]));
            json!({ "step": best_of(1, || learn(&mut backend, &data))? })
        }
        _ => return Err("that is no work, or has the wrong numbers; see the top of speed.rs".into()),
    };
    println!("{figures}");
    Ok(())
}

/// The machine may be shared, and whatever else runs can only add time.
fn best_of(repeats: usize, mut work: impl FnMut() -> Outcome<()>) -> Outcome<f64> {
    (0..repeats).try_fold(f64::MAX, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

fn tokens(len: usize, seed: u64) -> Vec<TokenId> {
    let mut rng = Rng::new(seed);
    (0..len).map(|_| (rng.next_u64() % 30_000) as TokenId).collect()
}

fn requests([groups, size, prompt, reply]: [usize; 4]) -> Vec<SampleRequest> {
    let request = |nth: usize| SampleRequest {
        prompt: tokens(prompt, (nth / size) as u64),
        max_tokens: reply,
        temperature: 1.0,
        stop_tokens: Vec::new(),
        seed: 1000 + nth as u64,
    };
    (0..groups * size).map(request).collect()
}

fn data(requests: &[SampleRequest]) -> Vec<Datum> {
    requests.iter().map(|it| Datum::new(&it.prompt, tokens(it.max_tokens, it.seed), 1.0)).collect()
}

fn learn(backend: &mut Local, data: &[Datum]) -> Outcome<()> {
    let loss = |_, logprobs: &[f32]| LossOutput { value: 0.0, gradient: vec![-1e-3; logprobs.len()] };
    Ok(backend.forward_backward(data, &loss).map(drop)?)
}

/// Reading a prompt draws its first token too, so decoding is all that the others add.
fn sample(backend: &mut Local, requests: &[SampleRequest]) -> Outcome<[f64; 2]> {
    let first = Vec::from_iter(requests.iter().map(|it| SampleRequest { max_tokens: 1, ..it.clone() }));
    let read = best_of(REPEATS, || Ok(backend.sample(&first).map(drop)?))?;
    Ok([read, best_of(REPEATS, || Ok(backend.sample(requests).map(drop)?))? - read])
}

fn phases(backend: &mut Local, shape: Shape, sizes @ [groups, size, prompt, reply]: [usize; 4]) -> Outcome {
    let requests = requests(sizes);
    let ([read, decode], data) = (sample(backend, &requests)?, data(&requests));
    let train = best_of(REPEATS, || learn(backend, &data))?;
    let update = best_of(REPEATS, || Ok(backend.step(&Adam::new(1e-6)).map(drop)?))?;

    // Multiply-adds for a row: by the frozen weights, by the adapter's, and for each position that it attends to.
    let Shape { num_hidden_layers: layers, hidden_size: hidden, intermediate_size: wide, .. } = shape;
    let keys = hidden / shape.num_attention_heads * shape.num_key_value_heads;
    let frozen = layers * hidden * (2 * hidden + 2 * keys + 3 * wide);
    let lora = layers * RANK * (9 * hidden + 2 * keys + 3 * wide);
    let (attention, head) = (layers * 2 * hidden, hidden * shape.vocab_size);
    let (asked, drawn) = (groups * prompt, groups * size * (reply - 1));
    let seen = [asked * prompt / 2, drawn * (prompt + reply / 2)].map(|positions| positions * attention);
    let training = (asked + drawn) * (2 * frozen + 3 * lora)
        + 3 * (seen[0] + seen[1])
        + 2 * groups * size * reply * head;
    Ok(json!({
        "read": [read, 2 * (asked * (frozen + lora) + seen[0])],
        "decode": [decode, 2 * (drawn * (frozen + lora + head) + seen[1])],
        "train": [train, 2 * training],
        "update": [update, 0],
    }))
}

fn products(cpu: &Cpu, shape: Shape, rows: usize) -> Value {
    let mut rng = Rng::new(0);
    let mut random = |rows, cols| Matrix::from_fn(rows, cols, |_, _| rng.within(1.0));
    let rounded =
        |matrix: Matrix<f32>| Matrix::from_fn(rows, matrix.cols(), |row, col| matrix.row(row)[col].into());
    let (narrow, wide) = (shape.hidden_size, shape.intermediate_size);
    let (mut up, mut down) = (Packed::zeros(narrow, wide), Packed::zeros(wide, narrow));
    up.set_rows(&random(narrow, wide), 1.0);
    down.set_rows(&random(wide, narrow), 1.0);
    let [thin, thick] = [narrow, wide].map(|cols| rounded(random(rows, cols)));
    let (mut hidden, mut stream) = (Matrix::zeros(0, wide), Matrix::zeros(0, narrow));
    let rate = |flop: usize, work: &mut dyn FnMut()| {
        best_of(20, || {
            work();
            Ok(())
        })
        .map_or(0.0, |seconds| flop as f64 / seconds)
    };
    let flop = 2 * rows * narrow * wide;
    json!({
        "kernels": cpu.path().to_string(),
        "peak": rate(cpu.spin(), &mut || _ = cpu.spin()),
        "up": rate(flop, &mut || cpu.matmul([Product::new(Out::Round(&mut hidden), [(&thin, Rhs::Packed(&up))])])),
        "down": rate(flop, &mut || cpu.matmul([Product::new(Out::Set(&mut stream), [(&thick, Rhs::Packed(&down))])])),
        "backward": rate(flop, &mut || cpu.matmul([Product::new(Out::Set(&mut stream), [(&thick, Rhs::Transposed(&up))])])),
    })
}
