// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a region's mapping goes, and that nobody can look its frames up and keep them.

use crate::support::pci::Binding;
use crate::support::*;
use anyhow::{Context, Result};
use itertools::Itertools;
use nix::errno::Errno;
use peermem::Options;
use peermem_drivers::vfio;
use peermem_harness::device::{BAR, EDU};
use peermem_harness::{Series, guest_test, series};
use std::os::fd::AsRawFd;

/// mlx5 gives a new MR the key of the last, so only the address keeps the old peer out.
#[guest_test(without_peer_rxe)]
fn go_to_far_random_addresses_that_suit_large_pages() -> Result<()> {
    let on_the_heap = vec![0u8; MIB];
    for length in [PAGE, 3 * HUGE_PAGE, BAR.size() as usize / 2] {
        let region = Memory::create(Kind::Bar, length, Options::default())?;
        let physical = region.info()?.physical.context("root sees addresses")? as usize;
        let place = |_| anyhow::Ok(region.map()?.as_ptr().addr());
        let addresses = (0..16).map(place).collect::<Result<Vec<_>>>()?;
        // Chance may repeat one.
        assert!(addresses.iter().unique().count() >= 14, "{addresses:x?}");
        for address in addresses {
            assert!(address.abs_diff(on_the_heap.as_ptr().addr()) > 1 << 36);
            let alignment = length.next_power_of_two().max(HUGE_PAGE);
            assert_eq!(address % alignment, physical % HUGE_PAGE, "{address:#x}");
        }
    }
    Ok(())
}

/// A region's own mapping and that of its dma-buf, with their pages present.
fn both_mappings(kind: Kind) -> Result<[Mmap; 2]> {
    let region = Memory::create(kind, PAGE, Options::default())?;
    let maps = [
        Mmap::shared(&region, 0, PAGE)?,
        Mmap::shared(region.export()?, 0, PAGE)?,
    ];
    maps.iter().for_each(|map| map.write(0, &[1]));
    Ok(maps)
}

#[guest_test(without_peer_rxe)]
fn vfio_refuses_them() -> Result<()> {
    let _binding = Binding::new(EDU, "vfio-pci")?;
    let (_device, container) = vfio::open_with_container(EDU.bdf)?;
    let give = |map: &Mmap, at: usize| vfio::map_dma(&container, map.address(0), PAGE, at as u64);
    // Older kernels' mappings lack `VM_IO`, so the attempt to pin gets further.
    let errno = match series() >= Series::Linux7_3 {
        true => Errno::EFAULT,
        false => Errno::EEXIST,
    };
    // It does take raw frames.
    give(&Memory::new(Kind::Sysfs, PAGE)?.map, MIB)?;
    for kind in Kind::available([Kind::Bar, Kind::Cma, Kind::Host]) {
        for map in both_mappings(kind)? {
            let error = give(&map, 2 * MIB).expect_err("VFIO took it");
            assert_eq!(error.downcast_ref(), Some(&errno), "{kind:?}");
        }
    }
    Ok(())
}

fn flags_of(map: &Mmap) -> Result<Vec<String>> {
    let (table, start) = (
        read_text("/proc/self/smaps")?,
        format!("{:x}-", map.address(0)),
    );
    let mut entry = table.lines().skip_while(|line| !line.starts_with(&start));
    let flags = entry.find_map(|line| line.strip_prefix("VmFlags:"));
    Ok(flags
        .context("it is not mapped")?
        .split_whitespace()
        .map_into()
        .collect())
}

/// An older KVM keeps the frames of a `VM_IO` mapping for a nested guest.
#[guest_test(without_peer_rxe)]
fn have_no_flag_that_invites_a_lookup_and_cannot_be_pinned() -> Result<()> {
    let may_be_io = series() >= Series::Linux7_3;
    let (_reader, pipe) = nix::unistd::pipe()?;
    for kind in Kind::available([Kind::Bar, Kind::Cma, Kind::Host]) {
        for map in both_mappings(kind)? {
            let flags = flags_of(&map)?;
            let found = ["mm", "pf", "io"].map(|flag| flags.iter().any(|it| it == flag));
            assert_eq!(found, [true, false, may_be_io], "{flags:?}");
            let page = libc::iovec {
                iov_base: map.as_ptr().cast(),
                iov_len: PAGE,
            };
            // SAFETY: the call only reads the page.
            let pinned = Errno::result(unsafe { libc::vmsplice(pipe.as_raw_fd(), &page, 1, 0) });
            assert_eq!(
                pinned,
                Err(if may_be_io {
                    Errno::EFAULT
                } else {
                    Errno::EEXIST
                })
            );
        }
    }
    Ok(())
}
