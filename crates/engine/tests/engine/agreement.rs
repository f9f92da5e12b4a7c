//! The engine against the f64 reference. Activations are rounded to bf16, a part in 256, some
//! twenty times on the way to a logit, and that is all that the tolerances allow for.

use clotho_core::{Backend, Datum, Rng, Weights};
use clotho_engine::KernelPath;
use clotho_fixtures::{Dtype, Family, Tiny};

use crate::reference::{Reference, add};
use crate::setup::*;

/// In nats.
const LOGPROB_TOLERANCE: f64 = 0.05;
/// As a share of the length of one matrix's gradient.
const GRADIENT_TOLERANCE: f64 = 0.05;

#[track_caller]
fn assert_close(got: &[f32], wanted: &[f64], tolerance: f64, what: &str) {
    assert_eq!(got.len(), wanted.len());
    for (target, (&got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert!(
            (f64::from(got) - wanted).abs() < tolerance,
            "{what}: target {target} has {got}, not {wanted}"
        );
    }
}

#[test]
fn logprobs_of_the_base_model_match_for_every_family_tied_or_not() {
    let data = group(0, 1, 1, 69);
    for (family, tied) in Family::ALL.into_iter().flat_map(|family| [(family, true), (family, false)]) {
        let folder = Folder::new(Tiny { tied, ..tiny(family) });
        let (wanted, _): (Vec<_>, Vec<_>) =
            Reference::new(&folder.tiny, None).score(&data[0]).into_iter().unzip();
        let got = folder.open_with(None).score(&data, Weights::Current).unwrap();
        assert_close(&got[0], &wanted, LOGPROB_TOLERANCE, &format!("{:?}", folder.tiny));
    }
}

#[test]
fn logprobs_and_entropies_under_an_adapter_match_on_every_path() {
    let data = [Datum { tokens: tokens(0, 40), targets: vec![1, 2, 9, 31, 32, 33, 38], temperature: 1.3 }];
    for folder in Family::ALL.map(|family| Folder::new(tiny(family))) {
        let reference = Reference::new(&folder.tiny, Some(&folder.adapter));
        let (logprobs, entropies): (Vec<_>, Vec<_>) = reference.score(&data[0]).into_iter().unzip();
        for path in KernelPath::available() {
            let scored = folder.load(path, 1).unwrap().forward_backward(&data, &loss).unwrap().remove(0);
            let what = format!("{:?} on {path}", folder.tiny.family);
            assert_close(&scored.logprobs, &logprobs, LOGPROB_TOLERANCE, &what);
            assert_close(&scored.entropies, &entropies, LOGPROB_TOLERANCE / 10.0, &what);
            assert_eq!(scored.loss, loss(0, &scored.logprobs).value);
        }
    }
}

#[test]
fn the_same_weights_give_the_same_gradient_however_they_are_stored() {
    let stored = |dtype, shards| {
        let folder = Folder::new(Tiny { dtype, shards, tied: false, ..tiny(Family::Qwen2) });
        gradient(folder.open(), &group(0, 5, 2, 5))
    };
    let plain = stored(Dtype::Bf16, 1);
    for (dtype, shards) in [(Dtype::Bf16, 3), (Dtype::F16, 1), (Dtype::F32, 2)] {
        assert!(stored(dtype, shards) == plain, "{dtype:?} in {shards}");
    }
}

/// Moves each matrix along the engine's gradient, which shows a wrong scale, and along a random
/// direction, which shows a missing part.
fn check_gradient(folder: Folder) {
    const STEP: f64 = 1e-7;
    let (tiny, data, mut rng) = (folder.tiny, group(0, 3, 2, 3), Rng::new(0));
    let total = |reference: &Reference| -> f64 {
        let scores = data.iter().flat_map(|datum| reference.score(datum).into_iter().enumerate());
        scores.map(|(target, (logprob, _))| f64::from(weight(target)) * logprob).sum()
    };
    let reference = Reference::new(&tiny, Some(&folder.adapter));
    let before = total(&reference);
    let paths = KernelPath::available();
    let gradients = Vec::from_iter(paths.iter().map(|&path| gradient(folder.load(path, 1).unwrap(), &data)));
    for name in folder.adapter.weights.keys() {
        let (own, size) = (&gradients[0][name], length(&gradients[0][name]));
        let along = Vec::from_iter(own.iter().map(|value| value / size));
        let random = Vec::from_iter(own.iter().map(|_| f64::from(rng.within(1.0)).signum()));
        for direction in [along, random] {
            let mut moved = reference.clone();
            add(moved.weights.get_mut(name).unwrap(), STEP, &direction);
            let wanted = (total(&moved) - before) / STEP;
            for (path, gradient) in paths.iter().zip(&gradients) {
                let got = dot(&gradient[name], &direction);
                assert!(
                    (got - wanted).abs() < GRADIENT_TOLERANCE * size,
                    "{name} on {path}: {got}, not {wanted}"
                );
            }
        }
    }
}

#[test]
fn every_llama3_gradient_matches_finite_differences() {
    check_gradient(Folder::new(tiny(Family::Llama3)));
}

#[test]
fn every_qwen2_gradient_matches_finite_differences() {
    check_gradient(Folder::new(Tiny { tied: false, ..tiny(Family::Qwen2) }));
}

#[test]
fn every_qwen3_gradient_matches_finite_differences() {
    check_gradient(Folder::new(tiny(Family::Qwen3)));
}

#[test]
fn every_gradient_matches_finite_differences_under_a_lora_on_a_tied_head() {
    check_gradient(Folder::new(Tiny { tied: true, ..tiny(Family::Llama3) }).with_head());
}
