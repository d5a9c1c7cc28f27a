// SPDX-License-Identifier: GPL-2.0

//! The commands that give a region a node, and take it away.

use super::ioctl::{self, check_reserved, require_admin};
use crate::{
    published::Published,
    refusal::{self, Outcome},
    region::{Name, Reason, Region, NO_NAME},
    rights::Rights,
    sys::{
        fs::node::Access,
        task::{Group, User},
    },
    uapi,
};
use kernel::sync::Arc;

/// The name with zeros after it. It becomes a path, and is printed, so the rule is strict.
fn check_name(given: &Name) -> Outcome<Name> {
    let mut name = NO_NAME;
    for (offset, (&byte, slot)) in given.iter().zip(&mut name).enumerate() {
        match byte {
            0 if offset > 0 => return Ok(name),
            b'_' | b'.' | b'-' if offset > 0 => *slot = byte,
            _ if byte.is_ascii_alphanumeric() => *slot = byte,
            _ => return Err(refusal::BAD_NAME.of(offset as u64)),
        }
    }
    Err(refusal::BAD_NAME.of(size_of::<Name>().saturating_sub(1) as u64))
}

fn check_access(call: &uapi::peermem_publish) -> Outcome<Access> {
    Ok(Access {
        owner: User::from_caller(call.uid).ok_or(refusal::UNKNOWN_VALUE.of(call.uid))?,
        group: Group::from_caller(call.gid).ok_or(refusal::UNKNOWN_VALUE.of(call.gid))?,
        mode: match call.mode {
            0 => 0o600,
            mode if mode & !0o666 == 0 => mode as u16,
            mode => return Err(refusal::UNKNOWN_VALUE.of(mode)),
        },
    })
}

pub(super) fn publish(
    published: &Published,
    region: &Arc<Region>,
    writable: bool,
    call: &uapi::peermem_publish,
) -> Outcome {
    require_admin()?;
    check_reserved(call.reserved)?;
    let mut rights = Rights::access(writable);
    if call.header.flags & uapi::PEERMEM_PUBLISH_ALLOW_PIN != 0 {
        if !region.memory.is_ram() {
            return Err(refusal::PINNED_BAR);
        }
        rights = rights.with(Rights::PIN);
    }
    let name = check_name(&call.name)?;
    if call.header.flags & uapi::PEERMEM_PUBLISH_RENEW == 0 {
        return published.add(region, rights, name, check_access(call)?);
    }
    [call.uid, call.gid, call.mode]
        .into_iter()
        .try_for_each(check_reserved)?;
    published.renew(region, rights, name)
}

pub(super) fn unpublish(published: &Published, call: &mut uapi::peermem_unpublish) -> Outcome {
    require_admin()?;
    let name = check_name(&call.name)?;
    let mut holder = Some(published.named(&name).ok_or(refusal::NOT_FOUND)?);
    // The node can be renewed while its region is being revoked.
    while let Some(region) = holder {
        ioctl::revoke(&region, Reason::Unpublished, &mut call.header)?;
        holder = published.remove(&name, &region);
    }
    Ok(())
}
