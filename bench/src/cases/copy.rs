// SPDX-License-Identifier: MIT OR Apache-2.0

//! The CPU's copies between a BAR and ordinary memory.

use crate::bench::Bench;
use crate::case::{Copier, MIB, Verb};
use crate::memory::fresh_bytes;
use crate::meter::Figure;
use anyhow::{Result, ensure};
use peermem::{BarRange, CacheMode, Control, Options};

pub fn mebibyte(bench: &Bench, copier: Copier, verb: Verb, cache: CacheMode) -> Result<Figure> {
    let (range, options) = (
        BarRange::new(0, MIB as u64),
        Options::default().cache(cache),
    );
    let region = Control::open()?.create_bar(bench.bar(MIB)?, &[range], options)?;
    let obtained = region.info()?.cache;
    ensure!(
        obtained == cache,
        "another mapping has made the BAR {obtained}"
    );
    let mapping = region.map()?;
    let (mut host, bar) = (fresh_bytes(MIB), mapping.as_ptr());
    mapping.write(0, &fresh_bytes(MIB))?;
    let figure = bench.meter.repeat(1, || {
        match (copier, verb) {
            (Copier::Library, Verb::Write) => mapping.write(0, &host)?,
            (Copier::Library, _) => mapping.read(0, &mut host)?,
            (Copier::Words, Verb::Write) => {
                for (index, word) in host.chunks_exact(8).enumerate() {
                    let word = u64::from_ne_bytes(word.try_into()?);
                    // SAFETY: The word is aligned, and in the mapping.
                    unsafe { bar.cast::<u64>().add(index).write_volatile(word) };
                }
            }
            (Copier::Words, _) => {
                for (index, word) in host.chunks_exact_mut(8).enumerate() {
                    // SAFETY: The same.
                    let found = unsafe { bar.cast::<u64>().add(index).read_volatile() };
                    word.copy_from_slice(&found.to_ne_bytes());
                }
            }
            // SAFETY: Both have that many bytes, and no reference points into the mapping.
            (Copier::Memcpy, Verb::Write) => unsafe {
                bar.copy_from_nonoverlapping(host.as_ptr(), MIB)
            },
            // SAFETY: The same.
            (Copier::Memcpy, _) => unsafe { bar.copy_to_nonoverlapping(host.as_mut_ptr(), MIB) },
        }
        Ok(())
    })?;
    ensure!(mapping.to_vec(0, MIB)? == host, "the wrong bytes arrived");
    Ok(figure)
}
