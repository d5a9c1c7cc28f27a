// SPDX-License-Identifier: GPL-2.0

//! Finds the one thing behind an address range that can become a dma-buf.

use super::{
    adoptions::{Adoptions, Lookup},
    foreign_dmabuf,
    making::{adopt, Purpose},
};
use crate::{
    address::UserAddr,
    extent::Extent,
    range,
    refusal::{self, Outcome},
    region::{Held, Registry},
    rights::Rights,
    source::vma_part::{Content, VmaPart},
    sys::{
        compat,
        fs::file::NewFile,
        mm::{AddressSpace, Locked},
        params, task,
    },
    uapi,
};
use kernel::sync::Arc;

pub(crate) enum Exportable {
    /// These offsets, with the rights of the mapping.
    Held {
        held: Held,
        offsets: Extent,
        writable: bool,
    },
    /// Someone else's dma-buf, from this offset.
    DmaBuf(NewFile, u64),
}

/// `range` is whole pages of the calling process. `to_pin` asks for that right too.
pub(crate) fn find(
    registry: &Arc<Registry>,
    adoptions: &Adoptions,
    range: Extent<UserAddr>,
    to_pin: bool,
) -> Outcome<Exportable> {
    let space = AddressSpace::current()?;
    let area = single_area(&space.lock()?, range)?;
    let (adopted, offsets) = match area.content {
        Content::Region(region, offset) => {
            let writable = area.writable && region.writable;
            // No right would help other memory, which the export refuses for that reason.
            if to_pin && !area.may_pin && region.memory.is_ram() {
                Rights::access(writable).require(Rights::PIN)?;
            }
            return Ok(Exportable::Held {
                writable,
                offsets: range::bytes(offset, range.length())?,
                held: Held::Region(region),
            });
        }
        Content::Host | Content::Unmapped => return Err(refusal::HOST_MEMORY.of(range.start())),
        Content::Foreign if to_pin => return Err(refusal::ADOPTED),
        // Whoever adopted the range by ioctl relies on its handle to end every MR on it.
        Content::Foreign => match adoptions.lookup(&space, range) {
            Lookup::Adopted(taken, adopted, offsets) if taken == range => (adopted, offsets),
            _ => {
                check_unclaimed(adoptions, &space, range)?;
                if let Some(dmabuf) = whole_dmabuf(registry, &space, range)? {
                    return Ok(dmabuf);
                }
                let adopted = adopt(registry, &space, range, Purpose::DmaBuf)?;
                (adopted, range::bytes(0, range.length())?)
            }
        },
    };
    Ok(Exportable::Held {
        writable: adopted.writable,
        held: Held::Adopted(adopted),
        offsets,
    })
}

/// Joins the mappings of `range`, which must all be of one kind and continue each other.
fn single_area(space: &Locked<'_>, range: Extent<UserAddr>) -> Outcome<VmaPart> {
    let mut whole = VmaPart::first_in(space, range);
    whole.check_readable()?;
    for next in VmaPart::all_in(space, range).skip(1) {
        task::pause_point()?;
        next.check_readable()?;
        let continues = match (&whole.content, &next.content) {
            (Content::Host, Content::Host) | (Content::Foreign, Content::Foreign) => true,
            (Content::Region(region, offset), Content::Region(other, other_offset)) => {
                // In a ring, the region's start continues its end.
                let end = offset.checked_add(whole.span.length());
                Arc::ptr_eq(region, other)
                    && end.and_then(|end| end.checked_rem(region.length)) == Some(*other_offset)
            }
            _ => false,
        };
        let joined = whole.span.joined(next.span).filter(|_| continues);
        whole.span = joined.ok_or(refusal::MIXED_MEMORY.of(next.span.start()))?;
        whole.writable &= next.writable;
        whole.may_pin &= next.may_pin;
    }
    Ok(whole)
}

fn check_unclaimed(
    adoptions: &Adoptions,
    space: &AddressSpace,
    range: Extent<UserAddr>,
) -> Outcome {
    let mut rest = Some(range);
    while let Some(part) = rest {
        rest = match adoptions.lookup(space, part) {
            Lookup::Nobody(taken) => Extent::between(taken.end(), range.end()),
            Lookup::Adopted(taken, ..) if part == range => {
                return Err(refusal::MIXED_MEMORY.of(taken.end()))
            }
            Lookup::Adopted(taken, ..) => return Err(refusal::MIXED_MEMORY.of(taken.start())),
        };
    }
    Ok(())
}

/// `None` for a mapping that is left to adoption. With the cut, a part of a dma-buf is one.
fn whole_dmabuf(
    registry: &Registry,
    space: &AddressSpace,
    range: Extent<UserAddr>,
) -> Outcome<Option<Exportable>> {
    let can_cut = params::iommu_revoke() && compat::HAS_IOVA_RUNS;
    match foreign_dmabuf::recover(registry, &space.lock()?, range) {
        Err(refusal) if refusal.code == uapi::PEERMEM_REFUSAL_PARTIAL_DMABUF && can_cut => Ok(None),
        found => Ok(found?.map(|(file, offset)| Exportable::DmaBuf(file, offset))),
    }
}
