// SPDX-License-Identifier: MIT OR Apache-2.0

//! Plain mappings, and the kernel's accounts of memory.

use crate::case::{HUGE_PAGE, KIB, PAGE};
use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use std::ffi::c_void;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsFd;
use std::ptr::NonNull;

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// A readable and writable mapping, into which no reference points.
pub struct Mmap {
    whole: (NonNull<c_void>, usize),
    start: *mut u8,
    length: usize,
}

impl Mmap {
    pub fn shared(file: impl AsFd, length: usize) -> Result<Self> {
        Self::shared_at(file, 0, length)
    }

    pub fn shared_at(file: impl AsFd, offset: i64, length: usize) -> Result<Self> {
        let flags = MapFlags::MAP_SHARED;
        // SAFETY: The kernel picks an unused address.
        let start = unsafe { mmap(None, length.try_into()?, READ_WRITE, flags, file, offset) }?;
        Ok(Self {
            whole: (start, length),
            start: start.as_ptr().cast(),
            length,
        })
    }

    /// The first `length` bytes of `file`, several times on end.
    pub fn repeated(file: impl AsFd, length: usize, times: usize) -> Result<Self> {
        let this = Self::small_pages(length * times)?;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
        for offset in (0..this.length).step_by(length) {
            let place = Some((this.start.addr() + offset).try_into()?);
            // SAFETY: The addresses are ours.
            unsafe { mmap(place, length.try_into()?, READ_WRITE, flags, &file, 0) }?;
        }
        Ok(this)
    }

    /// Anonymous memory in 4 KiB pages, all present.
    pub fn small_pages(length: usize) -> Result<Self> {
        Self::anonymous(length, MmapAdvise::MADV_NOHUGEPAGE)
    }

    /// Anonymous memory in transparent huge pages, all present.
    pub fn huge_pages(length: usize) -> Result<Self> {
        let in_huge_pages = || bytes_in("/proc/self/smaps_rollup", &["AnonHugePages"]);
        let before = in_huge_pages()?;
        let this = Self::anonymous(length, MmapAdvise::MADV_HUGEPAGE)?;
        let got = in_huge_pages()?.saturating_sub(before);
        ensure!(got >= length, "only {got} bytes are in huge pages");
        Ok(this)
    }

    fn anonymous(length: usize, advice: MmapAdvise) -> Result<Self> {
        let (room, flags) = (length + 2 * HUGE_PAGE, MapFlags::MAP_PRIVATE);
        // SAFETY: The kernel picks an unused address.
        let base = unsafe { mmap_anonymous(None, room.try_into()?, READ_WRITE, flags) }?;
        let start = base.as_ptr().cast::<u8>();
        let this = Self {
            whole: (base, room),
            start: start.map_addr(|address| address.next_multiple_of(HUGE_PAGE)),
            length,
        };
        // SAFETY: The mapping is ours, and the advice changes no byte.
        unsafe { madvise(base, room, advice) }?;
        this.touch();
        Ok(this)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Writes a byte in every 4 KiB.
    pub fn touch(&self) {
        for offset in (0..self.length).step_by(PAGE) {
            // SAFETY: The byte is in the mapping.
            unsafe { self.start.add(offset).write_volatile(1) };
        }
    }

    /// As [`Self::touch`], in one system call.
    pub fn populate(&self) -> Result<()> {
        // SAFETY: The mapping is ours, and the advice changes no byte.
        Ok(unsafe { madvise(self.whole.0, self.whole.1, MmapAdvise::MADV_POPULATE_WRITE) }?)
    }

    /// Reads a byte under each page table, which gives a region all of its entries.
    pub fn touch_each_table(&self) {
        for offset in (0..self.length).step_by(HUGE_PAGE) {
            // SAFETY: The byte is in the mapping.
            unsafe { self.start.add(offset).read_volatile() };
        }
    }

    pub fn check_at(&self, offset: usize, expected: &[u8]) -> Result<()> {
        assert!(offset + expected.len() <= self.length);
        let mut found = vec![0; expected.len()];
        // SAFETY: The range is in the mapping.
        unsafe { peermem::io::copy_from_device(&mut found, self.start.add(offset)) };
        ensure!(found == expected, "the wrong bytes arrived");
        Ok(())
    }

    /// Copies with the C library's `memcpy`, as an application would.
    pub fn copy_from(&self, other: &Self, offset: usize, length: usize) {
        assert!(offset + length <= self.length.min(other.length));
        // SAFETY: The range is in both mappings.
        unsafe {
            self.start
                .add(offset)
                .copy_from(other.start.add(offset), length)
        };
    }

    pub fn set_bytes(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.length);
        // SAFETY: That is the whole mapping.
        unsafe { peermem::io::copy_to_device(self.start, bytes) };
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours.
        let _ = unsafe { munmap(self.whole.0, self.whole.1) };
    }
}

pub fn memfd(length: usize) -> Result<File> {
    let file = File::from(memfd_create(c"bench", MFdFlags::empty())?);
    file.set_len(length as u64)?;
    Ok(file)
}

/// Other bytes at each call. `length` is a multiple of 8.
pub fn fresh_bytes(length: usize) -> Vec<u8> {
    let seed = RandomState::new().hash_one(0);
    let word = |index: u64| (seed ^ index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let words = (0..length as u64 / 8).map(word);
    words.flat_map(u64::to_le_bytes).collect()
}

/// The sum of `fields` in a file of lines like `Slab: 12 kB`.
pub fn bytes_in(path: &str, fields: &[&str]) -> Result<usize> {
    let text = fs::read_to_string(path)?;
    let find = |field: &&str| {
        let mut lines = text.lines();
        let value = lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        value.trim().strip_suffix(" kB")?.parse::<usize>().ok()
    };
    let kibibytes: Option<usize> = fields.iter().map(find).sum();
    Ok(kibibytes.with_context(|| format!("{path} lacks one of {fields:?}"))? * KIB)
}
