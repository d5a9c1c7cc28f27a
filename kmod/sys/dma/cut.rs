// SPDX-License-Identifier: GPL-2.0

//! Ending a device's access in the IOMMU, without its driver's help.

use super::iova::IovaMapping;
use crate::{address::DmaAddr, allocation::charged, extent::Extent};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// Cuts one mapping, whether that is made before or after.
#[pin_data]
pub(crate) struct Cut {
    /// An MMU notifier takes this, so nothing may allocate under it.
    #[pin]
    state: Mutex<State>,
}

struct State {
    is_cut: bool,
    mapping: Option<IovaMapping>,
}

/// A mapping that its [`Cut`] can end at any time.
pub(crate) struct Cuttable {
    cut: Arc<Cut>,
    pub(in crate::sys) addresses: Option<Extent<DmaAddr>>,
    pub(in crate::sys) writable: bool,
}

impl Cut {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let state = State {
            is_cut: false,
            mapping: None,
        };
        let cut = pin_init!(Self {
            state <- new_mutex!(state, "peermem cut"),
        });
        Arc::pin_init(cut, charged())
    }

    /// `None` if the cut has come first. No device may learn the addresses then.
    pub(crate) fn arm(this: &Arc<Self>, mapping: IovaMapping) -> Option<Cuttable> {
        let (addresses, writable) = (mapping.addresses(), mapping.is_writable());
        let mut state = this.state.lock();
        if state.is_cut || state.mapping.is_some() {
            drop(state);
            return None;
        }
        state.mapping = Some(mapping);
        Some(Cuttable {
            cut: this.clone(),
            addresses,
            writable,
        })
    }

    /// When this returns, the IOMMU blocks the device. It allocates nothing.
    pub(crate) fn cut(&self) {
        let mut state = self.state.lock();
        state.is_cut = true;
        state.mapping.iter_mut().for_each(IovaMapping::unlink);
    }
}

impl Drop for Cuttable {
    fn drop(&mut self) {
        // A revocation that finds no mapping must be able to rely on its end.
        self.cut.cut();
        let mapping = self.cut.state.lock().mapping.take();
        drop(mapping);
    }
}
