// SPDX-License-Identifier: MIT OR Apache-2.0

//! Handles of regions and adopted ranges.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::{slice, time::Duration};

use peermem::{Direction, Handle, Permissions, Reason, Region, Rights, sys};

use crate::boundary::{
    Result, check_flags, descriptor, export, export_destructor, fill, give, non_null,
};
use crate::control::{give_region, is_read_only};
use crate::failure::Failure;

pub(crate) fn region(handle: &Handle) -> Result<Region> {
    Ok(handle.clone().try_into()?)
}

/// Resolves `PEERMEM_TO_END`.
pub(crate) fn resolve_length(length: usize, offset: u64, size: u64) -> usize {
    match length {
        usize::MAX => size.saturating_sub(offset) as usize,
        _ => length,
    }
}

fn timeout(milliseconds: c_int) -> Option<Duration> {
    u64::try_from(milliseconds).ok().map(Duration::from_millis)
}

/// No slice is null, or as long as `PEERMEM_TO_END`.
fn check_buffer(buffer: *mut c_void, length: usize) -> Result<*mut u8> {
    if isize::try_from(length).is_err() {
        let text = format!("no buffer has {length:#x} bytes; give its real length");
        return Err(Failure::new(libc::EINVAL, text));
    }
    non_null(buffer.cast(), "buffer")
}

fn export_range(handle: &Handle, offset: u64, length: usize, flags: u32) -> Result<c_int> {
    check_flags(flags, sys::PEERMEM_EXPORT_PINNED)?;
    let export = match flags {
        0 => Handle::export_range,
        _ => Handle::export_range_pinned,
    };
    let length = resolve_length(length, offset, handle.length());
    Ok(export(handle, offset, length)?.into_raw_fd())
}

export_destructor!(peermem_close(Handle));

export! {
    fn peermem_open(name: &str, flags: u32) -> *mut Handle {
        let open = if is_read_only(flags)? { Region::open_read_only } else { Region::open };
        give_region(open(name)?)
    }

    fn peermem_open_when_live(name: &str, flags: u32, timeout_ms: c_int) -> *mut Handle {
        let rights = if is_read_only(flags)? { Rights::READ } else { Rights::READ | Rights::WRITE };
        give_region(Region::open_when_live(name, rights, timeout(timeout_ms))?)
    }

    fn peermem_from_fd(fd: c_int) -> *mut Handle {
        // SAFETY: The descriptor is the caller's, and is borrowed for this call only.
        let copy = unsafe { descriptor(fd) }?.try_clone_to_owned().map_err(|error| {
            let errno = error.raw_os_error().unwrap_or(libc::EMFILE);
            Failure::new(errno, format!("cannot duplicate descriptor {fd}: {error}"))
        })?;
        give(Handle::from_fd(copy)?)
    }

    fn peermem_lend_handle(handle: &Handle, rights: u32) -> *mut Handle {
        give(handle.lend(Rights::from_bits_retain(rights))?)
    }

    fn peermem_fd(handle: &Handle) -> c_int {
        Ok(handle.as_fd().as_raw_fd())
    }

    fn peermem_handle_info(handle: &Handle, info: *mut sys::peermem_info, size: usize) -> c_int {
        let operation = "describe the region";
        let answer = sys::call(handle, sys::PEERMEM_GET_INFO, Default::default(), operation)?;
        // SAFETY: The header asks for a struct of that size.
        unsafe { fill(info, size, answer) }
    }

    fn peermem_get_state(handle: &Handle, reason: *mut u32) -> c_int {
        let status = handle.status();
        // SAFETY: The header asks for NULL or a valid pointer.
        if let Some(reason) = unsafe { reason.as_mut() } {
            *reason = status.reason.to_raw();
        }
        Ok(status.state.to_raw() as c_int)
    }

    fn peermem_wait(handle: &Handle, timeout_ms: c_int) -> c_int {
        Ok(handle.wait(timeout(timeout_ms))?.unwrap_or(Reason::None).to_raw() as c_int)
    }

    fn peermem_read(handle: &Handle, offset: u64, buffer: *mut c_void, length: usize) -> c_int {
        let start = check_buffer(buffer, length)?;
        // SAFETY: The header asks for a buffer of `length` bytes, which only the kernel touches.
        region(handle)?.read_at(offset, unsafe { slice::from_raw_parts_mut(start, length) })?;
        Ok(0)
    }

    fn peermem_write(handle: &Handle, offset: u64, buffer: *const c_void, length: usize) -> c_int {
        let start = check_buffer(buffer.cast_mut(), length)?;
        // SAFETY: The header asks for a buffer of `length` bytes, which only the kernel touches.
        region(handle)?.write_at(offset, unsafe { slice::from_raw_parts(start, length) })?;
        Ok(0)
    }

    fn peermem_transfer_file(
        handle: &Handle, direction: u32, offset: u64, length: usize, fd: c_int, position: u64
    ) -> i64 {
        let direction = match direction {
            sys::PEERMEM_SAVE => Direction::Save,
            sys::PEERMEM_LOAD => Direction::Load,
            _ => {
                let text = format!("the direction {direction} is neither PEERMEM_SAVE nor PEERMEM_LOAD");
                return Err(Failure::new(libc::EINVAL, text));
            }
        };
        // SAFETY: The descriptor is the caller's, and is borrowed for this call only.
        let file = unsafe { descriptor(fd) }?;
        let length = resolve_length(length, offset, handle.length());
        Ok(region(handle)?.direct_io(direction, offset, length, file, position)? as i64)
    }

    fn peermem_export_dmabuf(handle: &Handle, flags: u32) -> c_int {
        export_range(handle, 0, handle.length() as usize, flags)
    }

    fn peermem_export_dmabuf_range(handle: &Handle, offset: u64, length: usize, flags: u32) -> c_int {
        export_range(handle, offset, length, flags)
    }

    fn peermem_publish_name(handle: &Handle, name: &str, uid: u32, gid: u32, mode: u32) -> c_int {
        region(handle)?.publish(name, Permissions { uid, gid, mode })?;
        Ok(0)
    }

    fn peermem_renew_name(handle: &Handle, name: &str, flags: u32) -> c_int {
        check_flags(flags, sys::PEERMEM_PUBLISH_ALLOW_PIN)?;
        region(handle)?.renew(name, flags != 0)?;
        Ok(0)
    }

    fn peermem_publish_pinnable(handle: &Handle, name: &str, uid: u32, gid: u32, mode: u32) -> c_int {
        region(handle)?.publish_pinnable(name, Permissions { uid, gid, mode })?;
        Ok(0)
    }
}
