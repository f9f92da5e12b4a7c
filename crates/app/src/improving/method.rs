//! Which method the feedback calls for: the one that wastes least of it, and the cheapest if several do.

use clotho_train::Objective;

use crate::corpus::Stock;
use crate::task::count;
use crate::{AppError, Result};

/// SFT ignores a bad reply that has no correction. It may, if there are this many others for each.
const IMITATED_PER_IGNORED: usize = 4;

/// With the reason, as a sentence.
pub(super) fn choose(stock: &Stock) -> Result<(Objective, String)> {
    let Stock { good, corrections, bad, pairs, .. } = *stock;
    // Each correction also makes a pair, with a reply that is usually rated bad.
    let (choices, uncorrected) = (pairs.saturating_sub(corrections), bad.saturating_sub(corrections));
    let imitable = good + corrections;
    let (method, why) = if choices > imitable + uncorrected {
        (Objective::Dpo, format!("most of the feedback is choices between two replies ({choices})"))
    } else if imitable == 0 && pairs > 0 {
        (Objective::Dpo, format!("no reply is rated good, but there are {}", count(pairs, "pair")))
    } else if imitable == 0 {
        return Err(nothing_to_learn(stock));
    } else if uncorrected * IMITATED_PER_IGNORED <= imitable {
        let ignored = match uncorrected {
            0 => "no bad reply lacks a correction".into(),
            1 => "only one bad reply lacks a correction".into(),
            _ => format!("only {uncorrected} bad replies lack a correction"),
        };
        (Objective::Sft, format!("it imitates good replies and corrections ({imitable}), and {ignored}"))
    } else {
        let why = "it learns from bad replies that have no correction";
        (Objective::Kto, format!("{why} ({uncorrected}), as well as from good ones ({imitable})"))
    };
    Ok((method, format!("{}, because {why}.", method.to_string().to_uppercase())))
}

pub(super) fn has_lesson(stock: &Stock) -> bool {
    stock.good + stock.corrections + stock.pairs > 0
}

/// Roughly, the acts of rating behind it.
pub(super) fn size(stock: &Stock) -> usize {
    (stock.good + stock.bad.max(stock.corrections)).max(stock.pairs)
}

pub(super) fn describe(stock: &Stock) -> String {
    let Stock { good, corrections, bad, pairs, held_out, contradictory, unusable, .. } = *stock;
    let aside = [(contradictory, "contradictory"), (unusable, "failed, empty or redacted")];
    let aside = aside.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("; {n} {what} left out"));
    format!(
        "{good} good, {bad} bad, {} and {} to learn from; {} held out{}",
        count(corrections, "correction"),
        count(pairs, "pair"),
        count(held_out, "prompt"),
        String::from_iter(aside),
    )
}

fn nothing_to_learn(stock: &Stock) -> AppError {
    let (lack, cure) = match stock.bad {
        0 => ("there are no usable ratings to train on", "Rate or correct some replies"),
        _ => ("bad ratings alone do not show what to say", "Rate some replies good, or correct some"),
    };
    AppError::Input(format!(
        "{lack} ({}). {cure}, in the page of `clotho serve` or with `clotho rate`",
        describe(stock)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_method_is_the_one_that_wastes_least() {
        for ([good, bad, corrections, pairs], method) in [
            ([9, 0, 0, 0], Some(Objective::Sft)),
            ([0, 30, 30, 30], Some(Objective::Sft)),
            ([20, 25, 20, 20], Some(Objective::Sft)),
            ([20, 31, 20, 20], Some(Objective::Kto)),
            ([10, 90, 0, 10], Some(Objective::Kto)),
            ([3, 2, 1, 40], Some(Objective::Dpo)),
            ([0, 50, 0, 2], Some(Objective::Dpo)),
            ([0, 50, 0, 0], None),
            ([0, 0, 0, 0], None),
        ] {
            let stock = Stock { good, bad, corrections, pairs, ..Stock::default() };
            assert_eq!(choose(&stock).ok().map(|(method, _)| method), method, "{}", describe(&stock));
            assert_eq!(has_lesson(&stock), method.is_some());
        }
    }
}
