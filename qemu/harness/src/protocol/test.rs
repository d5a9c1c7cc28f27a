// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the test runner on the host knows of the program that holds the guest's tests.

use super::{Kernel, Means, NicKind, Profile, Route, Series};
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
    /// It runs once with each of these.
    pub nics: Vec<NicKind>,
    /// It runs on the dma-buf route instead of the peer route.
    pub dmabuf_route: bool,
    /// It calls plain `ibv_reg_mr`, and runs on the dma-buf route too, under `peermem run`.
    pub both_routes: bool,
    /// It runs under `peermem run` on any route.
    pub under_run: bool,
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
            nics: vec![NicKind::Rxe],
            dmabuf_route: false,
            both_routes: false,
            under_run: false,
            needs: Vec::new(),
            without_peer_rxe: false,
            seconds: 120,
            debug_on_demand: false,
            spoils_machine: false,
            fails_with: None,
        }
    }

    /// Whether it is meant for this kernel, NIC and route.
    pub fn is_for(&self, kernel: Kernel, nic: NicKind, route: Route) -> bool {
        let names = |kernel| self.kernels.contains(&kernel);
        let takes_dmabufs = self.dmabuf_route || self.both_routes;
        self.nics.contains(&nic)
            && match (nic, route, kernel) {
                (NicKind::ConnectX, Route::Peer, Kernel::Stock) => false,
                (_, Route::Peer, _) => names(kernel) && !self.dmabuf_route,
                (NicKind::Rxe, Route::DmaBuf, Kernel::Stock) => false,
                // mlx5 needs no patch for this route, so the stock kernel stands in for the distro's.
                (NicKind::ConnectX, Route::DmaBuf, Kernel::Distro) => false,
                (NicKind::ConnectX, Route::DmaBuf, Kernel::Stock) => {
                    names(Kernel::Stock) || names(Kernel::Distro) && takes_dmabufs
                }
                (_, Route::DmaBuf, _) => names(kernel) && takes_dmabufs,
            }
    }

    /// What keeps the test from running on this kernel, NIC, route and machine of this series.
    pub fn lacks(
        &self,
        series: Series,
        kernel: Kernel,
        nic: NicKind,
        route: Route,
        machine: Profile,
    ) -> Option<Means> {
        let is_spared = |&means: &Means| {
            means == Means::PeerRxe && (kernel == Kernel::Stock || self.without_peer_rxe)
        };
        let implied = Some(nic.needs(route)).filter(|means| !is_spared(means));
        let takes_dmabufs = self.dmabuf_route || self.both_routes;
        let is_revoked = takes_dmabufs && (nic, route) == (NicKind::ConnectX, Route::DmaBuf);
        let mut needs = machine
            .needs()
            .into_iter()
            .chain(implied)
            .chain(is_revoked.then_some(Means::RevocableMlx5))
            .chain(self.needs.iter().copied());
        needs.find(|&means| !series.has(means))
    }
}
