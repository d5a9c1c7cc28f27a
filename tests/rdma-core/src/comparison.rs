// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides whether the patches broke a test that passed without them and then failed with them.

use anyhow::Result;
use peermem_rig::Kernel;

/// How often a test runs alone on each kernel before the two are compared again.
pub const BATCH: u32 = 10;
const MOST_BATCHES: u32 = 3;
/// A lead of the stock kernel is put down to the patches if luck gives it less often than this.
const SIGNIFICANCE: f64 = 0.01;

/// What the patches did to a test that passed without them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Kept,
    Lost,
    /// It both passes and fails on each kernel, and not clearly less often with the patches.
    Unsteady,
}

fn choose(from: u32, count: u32) -> f64 {
    let factor = |index| f64::from(from.saturating_sub(index)) / f64::from(index + 1);
    (0..count).map(factor).product()
}

/// The chance that the patched kernel gets so few of all the passes, if the patches make no
/// difference. This is Fisher's exact test, one-sided, for `runs` runs on each kernel.
fn chance_of_lead(stock: u32, patched: u32, runs: u32) -> f64 {
    let passes = stock + patched;
    let ways = |share| choose(runs, share) * choose(runs, passes - share);
    (0..=patched).map(ways).sum::<f64>() / choose(2 * runs, passes)
}

/// `run_batch` runs the test [`BATCH`] times on a kernel, and returns how often it passed.
pub fn compare(mut run_batch: impl FnMut(Kernel) -> Result<u32>) -> Result<Comparison> {
    let (mut stock, mut patched, mut runs) = (0, 0, 0);
    for _ in 0..MOST_BATCHES {
        runs += BATCH;
        patched += run_batch(Kernel::Distro)?;
        if patched == runs {
            return Ok(Comparison::Kept);
        }
        stock += run_batch(Kernel::Stock)?;
        if chance_of_lead(stock, patched, runs) < SIGNIFICANCE {
            return Ok(Comparison::Lost);
        }
    }
    // Luck is an excuse only for a test that can pass with the patches and can fail without them.
    Ok(match patched > 0 && stock < runs {
        true => Comparison::Unsteady,
        false => Comparison::Lost,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The result for these passes in each batch, and the number of batches that it took in all.
    fn compare_batches(stock: &[u32], patched: &[u32]) -> (Comparison, usize) {
        let (mut stock, mut patched) = (stock.iter().cycle(), patched.iter().cycle());
        let mut batches = 0;
        let result = compare(|kernel| {
            batches += 1;
            let passes = match kernel {
                Kernel::Stock => stock.next(),
                _ => patched.next(),
            };
            Ok(*passes.unwrap())
        });
        (result.unwrap(), batches)
    }

    #[test]
    fn nine_passes_against_none_is_lost_at_once() {
        assert_eq!(compare_batches(&[9], &[0]), (Comparison::Lost, 2));
    }

    #[test]
    fn never_passing_with_the_patches_is_lost() {
        for stock in 0..=BATCH {
            assert_eq!(compare_batches(&[stock], &[0]).0, Comparison::Lost);
        }
    }

    #[test]
    fn failing_only_with_the_patches_is_lost() {
        assert_eq!(compare_batches(&[10], &[9, 10, 10]).0, Comparison::Lost);
    }

    #[test]
    fn a_smaller_loss_shows_after_more_runs() {
        assert_eq!(compare_batches(&[9], &[4]), (Comparison::Lost, 4));
    }

    #[test]
    fn always_passing_with_the_patches_is_kept() {
        assert_eq!(compare_batches(&[10], &[10]), (Comparison::Kept, 1));
    }

    #[test]
    fn one_unlucky_batch_is_no_loss() {
        for (stock, patched) in [([10, 8, 9], [8, 9, 9]), ([2, 1, 2], [0, 2, 1])] {
            assert_eq!(compare_batches(&stock, &patched).0, Comparison::Unsteady);
        }
    }

    #[test]
    fn passing_as_often_or_more_often_is_no_loss() {
        for patched in 1..BATCH {
            for stock in 1..=patched {
                assert_eq!(
                    compare_batches(&[stock], &[patched]).0,
                    Comparison::Unsteady
                );
            }
        }
    }

    /// Eight things can be split into two fours in 70 ways, and 17 of them give three or more of
    /// four marked things to the first half.
    #[test]
    fn chance_matches_a_count_of_the_cases() {
        for (stock, patched, ways) in [(4, 0, 1.0), (3, 1, 17.0), (0, 4, 70.0)] {
            assert!((chance_of_lead(stock, patched, 4) - ways / 70.0).abs() < 1e-12);
        }
    }
}
