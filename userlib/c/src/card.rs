// SPDX-License-Identifier: MIT OR Apache-2.0

//! Cards that do DMA to a region.

use std::ffi::c_int;
use std::os::fd::{IntoRawFd, OwnedFd};

use peermem::{Control, Handle, Run, sys::peermem_run};

use crate::boundary::{export, non_null};
use crate::handle::region;

export! {
    fn peermem_attach_card(
        handle: &Handle, address: &str, address_bits: u32, runs: *mut peermem_run, capacity: usize
    ) -> c_int {
        if capacity != 0 {
            non_null(runs, "runs")?;
        }
        let bits = (address_bits != 0).then_some(address_bits);
        let attachment = region(handle)?.attach(address.parse()?, bits)?;
        for (index, &Run { address, length }) in attachment.runs.iter().take(capacity).enumerate() {
            // SAFETY: The header asks for room for `capacity` runs.
            unsafe { runs.add(index).write(peermem_run { address, length }) };
        }
        Ok(attachment.runs.len() as c_int)
    }

    fn peermem_detach_card(handle: &Handle, address: &str) -> c_int {
        region(handle)?.detach(address.parse()?)?;
        Ok(0)
    }

    fn peermem_card_vector(control: &Control, address: &str, index: u32, count: u32) -> c_int {
        Ok(OwnedFd::from(control.open_vector(address.parse()?, index, count)?).into_raw_fd())
    }

    fn peermem_detach_id(control: &Control, id: u64, address: &str) -> c_int {
        control.detach(id, address.parse()?)?;
        Ok(0)
    }
}
