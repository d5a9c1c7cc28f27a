// SPDX-License-Identifier: GPL-2.0

//! Getting someone else's dma-buf back from a mapping of it.

use super::{inspect::inspect, making::check_automatic};
use crate::{
    address::UserAddr,
    extent::{Extent, Position},
    refusal::{self, Outcome},
    region::Registry,
    sys::{
        fs::file::NewFile,
        mm::{mapped_file::MappedFile, Locked},
        task,
    },
};

/// The dma-buf that is mapped at `range`, and the offset of `range` in it. `None` if the range does
/// not start in a dma-buf.
///
/// A descriptor grants all of the buffer, for writing. So the caller must have all of it mapped that
/// way already, and be allowed to adopt it.
pub(super) fn recover(
    registry: &Registry,
    space: &Locked<'_>,
    range: Extent<UserAddr>,
) -> Outcome<Option<(NewFile, u64)>> {
    let address = range.start();
    let Some((vma, file)) = space
        .vma_from(address)
        .and_then(|vma| Some((vma, MappedFile::of(vma)?)))
    else {
        return Ok(None);
    };
    let Some(size) = file.dmabuf_size() else {
        return Ok(None);
    };
    let partial = refusal::PARTIAL_DMABUF.of(address).against(size);
    let offset = vma.file_offset(address);
    let start = UserAddr::new(address.get().checked_sub(offset).ok_or(partial)?);
    let whole = Extent::new(start, size).ok_or(partial)?;

    // `madvise` may have split the mapping.
    let mut next = start;
    while next < whole.end() {
        task::pause_point()?;
        let part = space.vma_from(next).ok_or(partial)?;
        let is_next = part.start() <= next
            && MappedFile::of(part) == Some(file)
            && part.file_offset(next) == next.get().abs_diff(start.get());
        if !is_next || !part.is_shared() || !part.is_readable() || !part.is_writable() {
            return Err(partial);
        }
        next = part.end();
    }
    if !whole.contains(range) {
        return Err(refusal::MIXED_MEMORY.of(whole.end()));
    }
    let found = inspect(space, whole, true)?;
    check_automatic(registry, &found.memory, address)?;
    if !found.writable {
        return Err(partial);
    }
    Ok(Some((file.duplicate()?, offset)))
}
