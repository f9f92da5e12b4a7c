//! Which groups make the next batch. A batch has exactly its number of sequences, in whole groups.

use std::collections::{BTreeSet, HashMap};

use clotho_store::Slip;

/// An environment's least number of sequences in each batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quota {
    pub env: usize,
    pub sequences: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Lack {
    /// There are only so many.
    Sequences(usize),
    Share {
        env: usize,
        queued: usize,
        quota: usize,
    },
    /// There are enough, but groups of these sizes do not add up to a batch.
    Fit(BTreeSet<usize>),
}

/// `queue` is oldest first, and so is the choice among the groups that will do.
pub(super) fn cut(queue: &[Slip], size: usize, quotas: &[Quota]) -> Result<Vec<Slip>, Lack> {
    if total(queue) < size {
        return Err(Lack::Sequences(total(queue)));
    }
    let mut batch = reserve(queue, size, quotas)?;
    if batch.is_empty()
        && let Some(packed) = packed(queue, size)
    {
        return Ok(packed);
    }
    let rest = Vec::from_iter(queue.iter().filter(|slip| !batch.contains(slip)).copied());
    let sizes = || Lack::Fit(queue.iter().map(|slip| slip.sequences).collect());
    batch.extend(adding_up_to(size - total(&batch), &rest).ok_or_else(sizes)?);
    Ok(batch)
}

pub(super) fn total<'a>(slips: impl IntoIterator<Item = &'a Slip>) -> usize {
    slips.into_iter().map(|slip| slip.sequences).sum()
}

/// Groups that meet the quotas, which are scaled down if they exceed the batch. Each group goes to the
/// environment that is furthest from its quota, so that rounding up for one does not shut another out.
fn reserve(queue: &[Slip], size: usize, quotas: &[Quota]) -> Result<Vec<Slip>, Lack> {
    let asked = quotas.iter().map(|quota| quota.sequences as f64).sum::<f64>();
    let mut claims = Vec::new();
    for &Quota { env, sequences } in quotas.iter().filter(|quota| quota.sequences > 0) {
        let own = Vec::from_iter(
            queue.iter().filter(|slip| slip.env == Some(env) && slip.sequences <= size).copied(),
        );
        let quota = ((sequences as f64 * (size as f64 / asked).min(1.0)) as usize).max(1);
        if total(&own) < quota {
            return Err(Lack::Share { env, queued: total(&own), quota });
        }
        claims.push((quota, own, 0));
    }
    let mut room = size;
    loop {
        let met =
            |(quota, own, taken): &(usize, Vec<Slip>, usize)| total(&own[..*taken]) as f64 / *quota as f64;
        let open = claims.iter_mut().filter(|claim| met(claim) < 1.0 && claim.1[claim.2].sequences <= room);
        let Some((_, own, taken)) = open.min_by(|a, b| met(a).total_cmp(&met(b))) else { break };
        room -= own[*taken].sequences;
        *taken += 1;
    }
    Ok(claims.into_iter().flat_map(|(_, own, taken)| own.into_iter().take(taken)).collect())
}

/// The order of Atropos, on which trainers that split a batch evenly rely: smaller groups of one size
/// stand together, in packs as large as the largest group.
fn packed(queue: &[Slip], size: usize) -> Option<Vec<Slip>> {
    let largest = queue.iter().map(|slip| slip.sequences).max()?;
    let (mut batch, mut packs, mut filled) = (Vec::new(), HashMap::<usize, Vec<Slip>>::new(), 0);
    for slip in queue {
        let pack = packs.entry(slip.sequences).or_default();
        pack.push(*slip);
        if pack.len() * slip.sequences != largest {
            continue;
        }
        for slip in pack.drain(..) {
            batch.push(slip);
            filled += slip.sequences;
            if filled >= size {
                return (filled == size).then_some(batch);
            }
        }
    }
    None
}

/// Groups with exactly `target` sequences, each as early in `slips` as those before it allow.
pub(super) fn adding_up_to(target: usize, slips: &[Slip]) -> Option<Vec<Slip>> {
    if total(slips) < target {
        return None;
    }
    // For each sum, the latest place from which it can still be made.
    let mut latest = vec![None; target + 1];
    latest[0] = Some(slips.len());
    for (at, slip) in slips.iter().enumerate().rev() {
        for sum in (slip.sequences..=target).rev() {
            latest[sum] = latest[sum].or(latest[sum - slip.sequences].map(|_| at));
        }
    }
    latest[target]?;
    let mut left = target;
    let fits = |(at, slip): &(usize, &Slip)| {
        let rest =
            left.checked_sub(slip.sequences).filter(|&rest| latest[rest].is_some_and(|from| from > *at));
        rest.inspect(|&rest| left = rest).is_some()
    };
    Some(slips.iter().enumerate().filter(fits).map(|(_, slip)| *slip).collect())
}

#[cfg(test)]
mod tests {
    use clotho_core::Rng;
    use clotho_store::Place;

    use super::*;

    /// Each group as its environment and its size.
    fn queue(groups: impl IntoIterator<Item = (usize, usize)>) -> Vec<Slip> {
        let slip = |(id, (env, sequences))| Slip {
            id,
            turn: id,
            env: Some(env),
            sequences,
            bytes: 0,
            version: None,
            place: Place::Queued,
        };
        (0..).zip(groups).map(slip).collect()
    }

    fn ids(batch: Result<Vec<Slip>, Lack>) -> Result<Vec<i64>, Lack> {
        batch.map(|batch| batch.iter().map(|slip| slip.id).collect())
    }

    #[test]
    fn packs_come_first_and_then_any_groups_that_add_up() {
        let of = |sizes: &[usize]| ids(cut(&queue(sizes.iter().map(|&size| (0, size))), 8, &[]));
        assert_eq!(of(&[2, 4, 4]), Ok(vec![1, 2]));
        assert_eq!(of(&[2, 4, 2, 4]), Ok(vec![1, 0, 2]));
        assert_eq!(of(&[3, 1, 4]), Ok(vec![0, 1, 2]));
        assert_eq!(of(&[16, 4, 4]), Ok(vec![1, 2]));
        assert_eq!(of(&[4, 2]), Err(Lack::Sequences(6)));
        assert_eq!(of(&[3, 3, 3]), Err(Lack::Fit([3].into())));
    }

    #[test]
    fn a_share_is_waited_for_and_rounding_shuts_nobody_out() {
        let of = |envs: &[usize], quotas: [usize; 2]| {
            let quotas = [0, 1].map(|env| Quota { env, sequences: quotas[env] });
            ids(cut(&queue(envs.iter().map(|&env| (env, 2))), 8, &quotas))
        };
        assert_eq!(of(&[0, 0, 0, 0, 1], [0, 4]), Err(Lack::Share { env: 1, queued: 2, quota: 4 }));
        assert_eq!(of(&[0, 0, 0, 0, 1, 1], [0, 4]), Ok(vec![4, 5, 0, 1]));
        assert_eq!(of(&[0, 0, 0, 0, 1], [7, 1]), Ok(vec![0, 1, 2, 4]));
        assert_eq!(of(&[0, 0, 0, 0, 1, 1], [8, 8]), Ok(vec![0, 1, 4, 5]));
    }

    #[test]
    fn a_batch_is_found_whenever_one_exists_and_the_choice_is_the_oldest() {
        let mut rng = Rng::new(0);
        for _ in 0..2000 {
            let (count, size) = (rng.next_u64() % 9, 1 + rng.next_u64() as usize % 16);
            let queue = queue((0..count).map(|_| (0, 1 + rng.next_u64() as usize % 6)));
            let subsets = (0..1 << count)
                .map(|bits| Vec::from_iter((0..count as i64).filter(|at| bits >> at & 1 == 1)));
            let oldest = subsets.filter(|ids| total(ids.iter().map(|&id| &queue[id as usize])) == size).min();
            assert_eq!(adding_up_to(size, &queue).and_then(|found| ids(Ok(found)).ok()), oldest);
            assert_eq!(cut(&queue, size, &[]).ok().map(|batch| total(&batch)), oldest.map(|_| size));
        }
    }
}
