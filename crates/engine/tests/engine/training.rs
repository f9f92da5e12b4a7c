use std::fs;
use std::ops::RangeInclusive;

use clotho_core::{Adam, Backend, BackendError, Critic, Datum, LossOutput, Weights};
use clotho_engine::{Adapter, Budget, KernelPath, Local};
use clotho_fixtures::Family;

use crate::reference::add;
use crate::setup::*;

fn train(local: &mut Local, seed: u64) {
    local.forward_backward(&group(seed, 6, 2, 4), &loss).unwrap();
    local.step(&Adam::new(1e-3)).unwrap();
}

fn probe(local: &mut Local, weights: Weights) -> Vec<Vec<f32>> {
    local.score(&group(0, 6, 2, 4), weights).unwrap()
}

/// The bytes of the saved weights and of the optimiser's state.
fn state(local: &Local) -> [Vec<u8>; 2] {
    let dir = tempfile::tempdir().unwrap();
    local.save_state(dir.path()).unwrap();
    ["adapter_model.safetensors", "optimizer.safetensors"]
        .map(|file| fs::read(dir.path().join(file)).unwrap())
}

/// `tolerance` is a share of each matrix's length.
#[track_caller]
fn assert_close(got: &Gradient, wanted: &Gradient, tolerance: f64) {
    for (name, wanted) in wanted {
        let mut error = got[name].clone();
        add(&mut error, -1.0, wanted);
        let share = length(&error) / length(wanted);
        assert!(share < tolerance, "{name} is off by {share}");
    }
}

/// A shared prefix rounds the sum of its branches' gradients, where separate rows round each one.
#[test]
fn one_call_of_several_batches_gives_the_gradient_of_a_call_for_each_datum() {
    let (folder, data) = (Folder::default(), Vec::from_iter((0..8).flat_map(|seed| group(seed, 70, 4, 40))));
    let mut local = folder.open();
    data.chunks(1).for_each(|one| _ = local.forward_backward(one, &loss).unwrap());
    assert_close(&gradient(folder.open(), &data), &gathered(&local), 0.01);
}

#[test]
fn a_loss_is_told_the_index_of_its_datum_and_masked_rows_add_nothing() {
    let (folder, data) = (Folder::default(), group(0, 20, 3, 15));
    let mut padded = data.clone();
    padded[0].tokens.extend(tokens(1, 9));
    padded.push(Datum::new(&tokens(2, 40), [], 1.0));
    padded.extend(group(0, 20, 6, 15).split_off(3));
    let masking = |index, logprobs: &[f32]| match index {
        0..3 => loss(index, logprobs),
        _ => LossOutput { value: 0.0, gradient: vec![0.0; logprobs.len()] },
    };
    let mut local = folder.open();
    local.forward_backward(&padded, &masking).unwrap();
    assert_close(&gathered(&local), &gradient(folder.open(), &data), 1e-3);
}

#[test]
fn a_frozen_half_stays_as_it_was_while_the_other_and_the_head_learn_and_are_saved() {
    let (folder, dir) = (Folder::default(), tempfile::tempdir().unwrap());
    let config = folder.config();
    let mut local =
        folder.open_with(Some(Adapter::new(&config, 4, 8.0, 0).with_head(&config, 0).training(false, true)));
    (0..2).for_each(|seed| train(&mut local, seed));
    local.save_adapter(dir.path()).unwrap();
    let mut loaded = folder.open_with(Some(Adapter::load(dir.path(), &config, 1).unwrap()));
    assert_eq!(probe(&mut loaded, Weights::Current), probe(&mut local, Weights::Current));
    // A has a gradient only once B has left zero.
    let gradient = gradient(loaded, &group(0, 6, 2, 4));
    assert!(gradient.keys().any(|name| name.contains("lm_head")));
    for (name, values) in gradient.iter().filter(|(name, _)| name.contains("lora_A")) {
        assert_eq!(length(values) == 0.0, name.contains("self_attn"), "{name}");
    }
}

#[test]
fn neither_threads_nor_recomputation_change_a_bit_of_the_gradient() {
    let data = [group(0, 35, 3, 10), group(1, 3, 2, 5)].concat();
    for folder in Family::ALL.map(|family| Folder::new(tiny(family))) {
        for path in KernelPath::available() {
            let [plain, others @ ..] = [(1, false), (2, false), (1, true)].map(|(threads, recompute)| {
                gradient(
                    folder.load(path, threads).unwrap().with_budget(Budget { places: 1, recompute }),
                    &data,
                )
            });
            assert_eq!(others.map(|other| other == plain), [true; 2], "{:?} on {path}", folder.tiny.family);
        }
    }
}

#[test]
fn a_resumed_run_equals_a_straight_one_bit_for_bit() {
    let folder = Folder::default();
    for stop in [0, 2] {
        let (mut straight, dir) = (folder.open(), tempfile::tempdir().unwrap());
        (0..stop).for_each(|seed| train(&mut straight, seed));
        straight.save_state(dir.path()).unwrap();
        let mut resumed = folder.open_with(Some(Adapter::new(&folder.config(), folder.adapter.rank, 1.0, 9)));
        let start = probe(&mut resumed, Weights::Start);
        resumed.load_state(dir.path()).unwrap();
        for seed in stop..4 {
            train(&mut straight, seed);
            train(&mut resumed, seed);
        }
        assert!(state(&resumed) == state(&straight), "stopped after {stop} steps");
        assert_eq!(probe(&mut resumed, Weights::Start), start);
    }
}

#[test]
fn a_step_lowers_the_loss_and_leaves_the_starting_policy_alone() {
    let folder = Folder::default();
    let base = probe(&mut folder.open_with(None), Weights::Current);
    let fresh = folder.open_with(Some(Adapter::new(&folder.config(), 4, 8.0, 0)));
    let total = |scores: &[Vec<f32>]| scores.iter().map(|logprobs| loss(0, logprobs).value).sum::<f32>();
    for (mut local, starts_as_base) in [(fresh, true), (folder.open(), false)] {
        let before = probe(&mut local, Weights::Current);
        assert_eq!(before == base, starts_as_base);
        train(&mut local, 0);
        assert!(total(&probe(&mut local, Weights::Current)) < total(&before));
        assert_eq!(probe(&mut local, Weights::Start), before);
    }
}

#[test]
fn a_saved_adapter_scores_as_the_trained_one() {
    let (folder, dir) = (Folder::default(), tempfile::tempdir().unwrap());
    let mut local = folder.open();
    train(&mut local, 0);
    local.save_adapter(dir.path()).unwrap();
    let mut reloaded = folder.open_with(Some(Adapter::load(dir.path(), &folder.config(), 1).unwrap()));
    assert_eq!(probe(&mut reloaded, Weights::Current), probe(&mut local, Weights::Current));
}

#[test]
fn a_step_reports_the_norm_before_clipping_and_clears_the_gradient() {
    let mut local = Folder::default().open();
    local.forward_backward(&group(0, 6, 2, 4), &loss).unwrap();
    let norm = length(&Vec::from_iter(gathered(&local).into_values().flatten()));
    let reported = local.step(&Adam::new(1e-3)).unwrap();
    assert!(norm > 1.0 && (f64::from(reported) / norm - 1.0).abs() < 1e-5, "{reported}, not {norm}");
    assert_eq!(local.step(&Adam::new(1e-3)).unwrap(), 0.0);
}

/// Scaling by a power of two is exact, so clipping undoes it exactly.
#[test]
fn gradients_over_the_limit_are_clipped_to_the_same_step() {
    let folder = Folder::default();
    let after = |scale: f32, max_grad_norm| {
        let mut local = folder.open();
        let scaled = |_, logprobs: &[f32]| LossOutput { value: 0.0, gradient: vec![scale; logprobs.len()] };
        local.forward_backward(&group(0, 6, 2, 4), &scaled).unwrap();
        local.step(&Adam { max_grad_norm, ..Adam::new(1e-3) }).unwrap();
        state(&local)
    };
    assert!(after(1.0, 1.0) == after(8.0, 1.0));
    assert!(after(1.0, 0.0) != after(1.0, 1.0));
    assert!(after(1.0, 0.0) == after(1.0, 1e6));
}

#[test]
fn a_nan_gradient_is_an_error_and_training_goes_on_as_if_it_had_not_come() {
    let folder = Folder::default();
    let [mut spoilt, mut clean] = [folder.open(), folder.open()];
    let nan = |_, logprobs: &[f32]| LossOutput { value: 0.0, gradient: vec![f32::NAN; logprobs.len()] };
    spoilt.forward_backward(&group(5, 40, 2, 4), &nan).unwrap();
    assert!(matches!(spoilt.step(&Adam::new(1e-3)), Err(BackendError::NotFinite(_))));
    assert!(state(&spoilt) == state(&clean));
    train(&mut spoilt, 0);
    train(&mut clean, 0);
    assert!(state(&spoilt) == state(&clean));
}

/// The loss of the values alone, whose gradient it leaves in `local`.
fn train_values(local: &mut Local) -> f32 {
    let none = |_, logprobs: &[f32]| LossOutput { value: 0.0, gradient: vec![0.0; logprobs.len()] };
    let scored = local.forward_backward_with_values(&group(0, 6, 2, 4), &none, &loss).unwrap();
    scored.iter().map(|scored| scored.loss).sum()
}

/// Without momentum, and with an epsilon that dwarfs the gradient, Adam is plain gradient descent. The head
/// starts at zero, so the first step is its own. Once it is large, most of the gradient is the adapter's.
#[test]
fn the_values_fall_as_their_gradient_foretells_for_the_head_and_through_it_for_the_adapter() {
    let descend = |local: &mut Local, fall: f32, adapters_share: RangeInclusive<f32>| {
        let before = train_values(local);
        let (head, adapter): (Vec<_>, Vec<_>) =
            gathered(local).into_iter().partition(|(name, _)| name.starts_with("value_head"));
        let [head, adapter] =
            [head, adapter].map(|part| part.iter().map(|(_, it)| dot(it, it)).sum::<f64>() as f32);
        assert!(adapters_share.contains(&(adapter / (head + adapter))), "{adapter} beside {head}");
        let descent = Adam::new(1e9 * fall / (head + adapter));
        local.step(&Adam { beta1: 0.0, epsilon: 1e9, max_grad_norm: 0.0, ..descent }).unwrap();
        let after = local.appraise(&group(0, 6, 2, 4)).unwrap();
        before - after.iter().map(|scored| loss(0, &scored.values).value).sum::<f32>()
    };
    // A step each way cancels the curvature.
    let [down, up] = [3.0, -3.0].map(|fall| {
        let mut local = Folder::default().open();
        assert!((descend(&mut local, 100.0, 0.0..=0.0) - 100.0).abs() < 0.01);
        descend(&mut local, fall, 0.9..=1.0)
    });
    assert!(((down - up) / 6.0 - 1.0).abs() < 0.1, "{down} and {up}");
}
