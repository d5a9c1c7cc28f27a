// SPDX-License-Identifier: MIT OR Apache-2.0

//! The order of the disruptions, and how many of each event a run must see.

use super::scoreboard::{Event, Scoreboard};
use fastrand::Rng;
use std::iter::repeat_n;

const EACH_ROUND: [(Event, usize); 7] = [
    (Event::Sigkill, 5),
    (Event::Rebind, 5),
    (Event::Reset, 5),
    (Event::Removal, 5),
    (Event::Withhold, 2),
    (Event::DecodingOff, 2),
    (Event::Reload, 1),
];
/// These take seconds each, so they come only in the first of every few rounds.
const SLOW: [Event; 3] = [Event::Replug, Event::DeleteLink, Event::Sleep];
const ROUNDS_PER_SLOW: u64 = 5;
/// The racer supplies these at its own pace.
const OVERLAPS_EACH_ROUND: [(Event, usize); 2] = [
    (Event::RevokeDuringFork, 15),
    (Event::RevokeDuringMremap, 5),
];

/// The disruptions of the round with this number, counted from zero.
pub fn round(number: u64, random: &mut Rng) -> Vec<Event> {
    let repeat = |(event, count)| repeat_n(event, count);
    let mut events: Vec<_> = EACH_ROUND.into_iter().flat_map(repeat).collect();
    if number % ROUNDS_PER_SLOW == 0 {
        events.extend(SLOW);
    }
    random.shuffle(&mut events);
    events
}

/// The events that have happened less often than a run of `rounds` needs, each with that need.
pub fn shortfall(rounds: u64) -> Vec<(Event, u64)> {
    let need = |event| {
        let mut quotas = EACH_ROUND.iter().chain(&OVERLAPS_EACH_ROUND);
        let quota = quotas.find(|quota| quota.0 == event);
        quota.map_or(1, |quota| rounds * quota.1 as u64)
    };
    let totals = Scoreboard::get().totals();
    let lacking = totals.filter(|&(event, total)| total < need(event));
    lacking.map(|(event, _)| (event, need(event))).collect()
}
