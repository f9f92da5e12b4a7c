//! What the engine allocates, and what it says that it will. This is a binary of its own because
//! it replaces the allocator.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]
#![allow(unsafe_code, reason = "a counting allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::num::NonZero;

use clotho_core::{Adam, Backend, Datum, LossOutput, Rng, SampleRequest};
use clotho_engine::{Adapter, BaseModel, Budget, Config, Cpu, Job, KernelPath, Limits, Local, Model};
use clotho_fixtures::{Family, Tiny};
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

thread_local! {
    /// Bytes held now, and at most. Each thread counts its own, so tests can run side by side.
    static HELD: Cell<(i64, i64)> = const { Cell::new((0, 0)) };
}

fn count(change: i64) {
    let (now, peak) = HELD.get();
    HELD.set((now + change, peak.max(now + change)));
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as i64);
        // SAFETY: the caller's promises are the ones that it needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as i64));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

const JOB: Job = Job { longest: 40, shared: 0, sequences: 4, rank: 8, trained: usize::MAX };

fn model() -> (TempDir, Config) {
    let dir = tempfile::tempdir().unwrap();
    Tiny { family: Family::Qwen3, context: 4096, vocab: 300, ..Tiny::default() }.write(dir.path()).unwrap();
    let config = Config::load(dir.path()).unwrap();
    (dir, config)
}

/// The peak so far after each step of a run, from loading on. Prompts are alike only as the job says.
fn peaks(job: Job, budget: Budget, steps: usize) -> Vec<u64> {
    const REPLY: usize = 4;
    let (dir, config) = model();
    let run = || {
        let (cpu, mut rng) = (Cpu::new(KernelPath::best(), NonZero::<usize>::MIN), Rng::new(0));
        let (model, adapter) =
            (Model::load(dir.path(), config.clone(), &cpu), Adapter::new(&config, job.rank, 8.0, 0));
        let mut local =
            Local::new(cpu, model.unwrap(), BaseModel::default(), Some(adapter)).with_budget(budget);
        let step = |_| {
            let requests = Vec::from_iter((0..job.sequences as u64).map(|seed| {
                let token = |at| if at < job.shared { 7 } else { (rng.next_u64() % 300) as u32 };
                let prompt = (0..job.longest - REPLY).map(token).collect();
                SampleRequest { prompt, max_tokens: REPLY, temperature: 1.0, stop_tokens: vec![], seed }
            }));
            let samples = requests.iter().zip(local.sample(&requests).unwrap());
            let data = Vec::from_iter(
                samples.map(|(r, s)| Datum::new(&r.prompt, s.tokens.iter().map(|t| t.id), 1.0)),
            );
            if job.trained > 0 {
                let loss = |_, _: &[f32]| LossOutput { value: 0.0, gradient: vec![-1.0; REPLY] };
                local.forward_backward(&data, &loss).unwrap();
                local.step(&Adam::new(1e-3)).unwrap();
            }
            HELD.get().1 as u64
        };
        (0..steps).map(step).collect()
    };
    // A new thread starts with no count and no scratch space.
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

#[test]
fn the_peak_stays_flat_over_twenty_steps() {
    let peaks = peaks(JOB, Budget::default(), 20);
    assert!(peaks[19] <= peaks[1] + peaks[1] / 200, "{peaks:?}");
}

#[test]
fn the_peak_is_linear_in_length() {
    let [short, middle, long] = [512, 1024, 2048]
        .map(|longest| peaks(Job { longest, sequences: 1, ..JOB }, Budget::default(), 1)[0] as f64);
    // Linear growth gives 2, and quadratic gives 4.
    let growth = (long - middle) / (middle - short);
    assert!(growth < 2.1, "{short}, {middle}, {long}");
}

/// The estimate leaves out the padding of rows to 32 values, which adds about a third to a model this small.
#[test]
fn the_estimate_is_near_the_peak() {
    let (config, job) = (model().1, Job { longest: 256, ..JOB });
    for (trained, recompute) in [(1024, false), (1024, true), (0, false)] {
        let (job, budget) = (Job { trained, ..job }, Budget { places: 4, recompute });
        let share = peaks(job, budget, 1)[0] as f64 / budget.bytes(&config, job) as f64;
        assert!((0.8..1.5).contains(&share), "{job:?} with {budget:?} takes {share} of its estimate");
    }
}

#[test]
fn a_prefix_that_all_prompts_share_is_counted_once() {
    let job = Job { longest: 2040, shared: 2020, sequences: 64, trained: 0, ..JOB };
    let share = peaks(job, Budget::default(), 1)[0] as f64 / Budget::default().bytes(&model().1, job) as f64;
    assert!((0.8..2.0).contains(&share), "it takes {share} of its estimate");
}

#[test]
fn each_later_wave_of_sequences_is_allowed_its_own_copy_of_the_prefix() {
    let (config, job) = (model().1, Job { longest: 2080, shared: 2048, trained: 0, ..JOB });
    let bytes = |sequences| Budget::default().bytes(&config, Job { sequences, ..job });
    assert_eq!(bytes(64 + 15 * 16) - bytes(64), 15 * 2048 * Limits::serving_bytes(&config, 0).1);
}

#[test]
fn as_memory_shrinks_the_budget_gives_up_speed_and_then_refuses() {
    let (config, job) = (model().1, Job { longest: 500, sequences: 8, ..JOB });
    let (mut available, mut budgets) = (u64::MAX, Vec::new());
    while let Ok(budget) = Budget::fit(&config, job, available) {
        assert!(budget.bytes(&config, job) <= available);
        available = budget.bytes(&config, job) - 1;
        budgets.push((budget.places, budget.recompute));
    }
    assert_eq!(budgets[..2], [(8, false), (8, true)]);
    assert_eq!(budgets.last(), Some(&(1, true)));
    assert_eq!(Budget::fit(&config, job, available), Err(available + 1));
    assert!(Budget::fit(&config, Job { longest: usize::MAX, rank: usize::MAX, ..job }, 1 << 50).is_err());
}
