// SPDX-License-Identifier: MIT OR Apache-2.0

//! A program that was built against an older header keeps working when a struct grows.

use super::for_each_call;
use crate::support::raw::Call;
use crate::support::*;
use anyhow::Result;
use peermem::sys::PEERMEM_GET_MODULE;
use peermem_harness::guest_test;

/// Each request number of version 0.1.0, with the size of its struct there. Never edit a row.
const SIZES: [(u32, usize); 15] = [
    (0xb9a0, 136), // GET_MODULE
    (0xb9a1, 64),  // CREATE_BAR
    (0xb9a2, 56),  // CREATE_PHYSICAL
    (0xb9a3, 48),  // CREATE_RAM
    (0xb9a4, 56),  // ADOPT
    (0xb9a5, 88),  // QUERY
    (0xb9a6, 208), // NEXT_REGION
    (0xb9a7, 200), // NEXT_EVENT
    (0xb9a8, 40),  // REVOKE_ID
    (0xb9a9, 96),  // UNPUBLISH
    (0xb9c0, 208), // GET_INFO
    (0xb9c1, 40),  // REVOKE
    (0xb9c2, 40),  // LEND
    (0xb9c3, 40),  // EXPORT
    (0xb9c4, 112), // PUBLISH
];

/// The first sizes of later structs that have grown since.
const LATER_SIZES: [(u32, usize); 3] = [
    (0xb9aa, 48),  // REVOKE_DEVICE
    (0xb9ab, 48),  // ADMIT_DEVICE
    (0xb9ac, 120), // NEXT_HOLDER
];

/// The least size that the module must accept.
pub(super) fn oldest_size(call: &Call) -> usize {
    let released = SIZES
        .iter()
        .chain(&LATER_SIZES)
        .find(|row| row.0 == call.request);
    released.map_or(call.bytes.len(), |row| row.1)
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn sizes_work_and_nothing_behind_them_is_touched() -> Result<()> {
    let unseen = std::cell::RefCell::new(SIZES.to_vec());
    for_each_call(|mut call| {
        unseen.borrow_mut().retain(|row| row.0 != call.request);
        let (size, mut newest) = (oldest_size(&call), call.clone());
        // Read as input, these bytes would be refused.
        let canary = [0xa5; 256];
        call.resize(size);
        call.bytes.extend(canary);
        call.run()?;
        assert_eq!((call.get(0) as usize, call.refusal()), (size, None));
        assert_bytes(&call.bytes[size..], &canary);

        if call.request == PEERMEM_GET_MODULE {
            newest.run()?;
            assert_bytes(&call.bytes[4..size], &newest.bytes[4..size]);
        }
        Ok(())
    })?;
    assert_eq!(unseen.take(), []);
    Ok(())
}
