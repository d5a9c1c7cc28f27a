// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the test runner on the host knows of the program that holds the guest's tests.

use super::{Kernel, Means, Profile, Route, Series};
use serde::{Deserialize, Serialize};

/// The exit status of a test or hook that ran to its end. It is not 0, so that a stray `exit(0)`
/// is no verdict.
pub const PASSED: u8 = 86;

/// Where and how a test runs: its name and the options of `#[guest_test]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The module path and the function, without the crate.
    pub name: String,
    /// It runs once on each of these.
    pub machines: Vec<Profile>,
    /// It runs once on each of these.
    pub kernels: Vec<Kernel>,
    /// It runs on the dma-buf route instead of the peer route.
    pub dmabuf_route: bool,
    /// It calls plain `ibv_reg_mr`, and runs on the dma-buf route too, under `peermem run`.
    pub both_routes: bool,
    /// A series that lacks one of these lists the test instead of running it.
    pub needs: Vec<Means>,
    /// It does not need [`Means::PeerRxe`], as most tests do.
    pub without_peer_rxe: bool,
    /// Its deadline. The debug kernel gets four times as long.
    pub seconds: u64,
    /// On the debug kernel it runs only when it is asked for, whatever its topic.
    pub debug_on_demand: bool,
    /// Nothing runs after it in the same boot, not even the `after_each` hooks.
    pub spoils_machine: bool,
    /// Tests the runner: it passes only if the runner fails it with a reason that has this text.
    pub fails_with: Option<String>,
}

impl Description {
    /// A test with the default options.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            machines: vec![Profile::Standard],
            kernels: vec![Kernel::Distro, Kernel::Debug],
            dmabuf_route: false,
            both_routes: false,
            needs: Vec::new(),
            without_peer_rxe: false,
            seconds: 120,
            debug_on_demand: false,
            spoils_machine: false,
            fails_with: None,
        }
    }

    /// Whether it is meant for this kernel and route.
    pub fn is_for(&self, kernel: Kernel, route: Route) -> bool {
        self.kernels.contains(&kernel)
            && match route {
                Route::Peer => !self.dmabuf_route,
                Route::DmaBuf => kernel != Kernel::Stock && (self.dmabuf_route || self.both_routes),
            }
    }

    /// What keeps the test from running on this kernel, route and machine of this series.
    pub fn lacks(
        &self,
        series: Series,
        kernel: Kernel,
        route: Route,
        machine: Profile,
    ) -> Option<Means> {
        let uses_peer_rxe = kernel != Kernel::Stock && !self.without_peer_rxe;
        let implied = match route {
            Route::Peer => uses_peer_rxe.then_some(Means::PeerRxe),
            Route::DmaBuf => Some(Means::DmabufRxe),
        };
        let mut needs = machine
            .needs()
            .into_iter()
            .chain(implied)
            .chain(self.needs.iter().copied());
        needs.find(|&means| !series.has(means))
    }
}
