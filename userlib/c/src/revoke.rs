// SPDX-License-Identifier: MIT OR Apache-2.0

//! Revocation.

use std::ffi::c_int;

use peermem::{Control, Handle, Revocation, sys};

use crate::boundary::{Result, export, fill};
use crate::header::peermem_revocation;

/// Returns the state that a forced revocation has reached, and says what is left.
///
/// # Safety
///
/// `left` must be null or writable for `size` bytes.
unsafe fn report(
    revocation: Revocation,
    left: *mut peermem_revocation,
    size: usize,
) -> Result<c_int> {
    let (state, pinned, mappings) = match revocation {
        Revocation::Complete => (sys::PEERMEM_STATE_REVOKED, 0, 0),
        Revocation::Pinned { dmabufs, mappings } => {
            (sys::PEERMEM_STATE_REVOKING, dmabufs, mappings)
        }
    };
    if !left.is_null() {
        // SAFETY: The caller makes the same promise.
        unsafe { fill(left, size, peermem_revocation { pinned, mappings }) }?;
    }
    Ok(state as c_int)
}

export! {
    fn peermem_revoke_handle(handle: &Handle) -> c_int {
        handle.revoke()?;
        Ok(0)
    }

    fn peermem_revoke_id(control: &Control, id: u64) -> c_int {
        control.revoke_id(id)?;
        Ok(0)
    }

    fn peermem_revoke_device(control: &Control, address: &str) -> c_int {
        control.revoke_device(address.parse()?)?;
        Ok(0)
    }

    fn peermem_admit_device(control: &Control, address: &str) -> c_int {
        Ok(control.admit_device(address.parse()?)?.into())
    }

    fn peermem_is_withheld(control: &Control, address: &str) -> c_int {
        Ok(control.is_withheld(address.parse()?)?.into())
    }

    fn peermem_unpublish_name(control: &Control, name: &str) -> c_int {
        control.unpublish(name)?;
        Ok(0)
    }

    fn peermem_force_revoke_handle(
        handle: &Handle, left: *mut peermem_revocation, size: usize
    ) -> c_int {
        // SAFETY: The header asks for NULL or a struct of that size.
        unsafe { report(handle.force_revoke()?, left, size) }
    }

    fn peermem_force_revoke_id(
        control: &Control, id: u64, left: *mut peermem_revocation, size: usize
    ) -> c_int {
        // SAFETY: The header asks for NULL or a struct of that size.
        unsafe { report(control.force_revoke_id(id)?, left, size) }
    }

    fn peermem_force_unpublish_name(
        control: &Control, name: &str, left: *mut peermem_revocation, size: usize
    ) -> c_int {
        // SAFETY: The header asks for NULL or a struct of that size.
        unsafe { report(control.force_unpublish(name)?, left, size) }
    }
}
