// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names and devices that are all kept, or all undone.

use std::collections::HashMap;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use peermem::{Control, Info, PciAddress, Region, TakenDevice};

use crate::{output, spec::Spec};

/// Each handle also maps a page, and Linux allows a process 65,530 mappings by default.
const MOST_WAITING: u64 = 16_384;

/// Dropping it without [`Self::commit`] removes its names, and then gives its devices back.
pub struct Transaction<'a> {
    control: &'a Control,
    /// Regions wait here without a name, so that nobody sees them if a later one fails. Each takes
    /// a descriptor, so when `room` of them wait they are published early.
    waiting: Vec<(Spec, Region)>,
    room: usize,
    published: Vec<String>,
    made: HashMap<String, Info>,
    taken: Vec<TakenDevice>,
}

impl<'a> Transaction<'a> {
    pub fn begin(control: &'a Control) -> Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        Ok(Self {
            control,
            waiting: Vec::new(),
            room: (limit / 2).min(MOST_WAITING) as usize,
            published: Vec::new(),
            made: HashMap::new(),
            taken: Vec::new(),
        })
    }

    pub fn add(&mut self, spec: Spec, region: Region) -> Result<()> {
        self.waiting.push((spec, region));
        if self.waiting.len() >= self.room {
            self.publish_waiting()?;
        }
        Ok(())
    }

    pub fn take(&mut self, device: PciAddress) -> Result<()> {
        block_signals()?;
        self.taken.push(TakenDevice::take(device)?);
        Ok(())
    }

    /// Returns the regions by name.
    pub fn commit(mut self) -> Result<HashMap<String, Info>> {
        self.publish_waiting()?;
        self.published.clear();
        self.taken.drain(..).for_each(TakenDevice::keep);
        Ok(std::mem::take(&mut self.made))
    }

    fn publish_waiting(&mut self) -> Result<()> {
        block_signals()?;
        for (spec, region) in self.waiting.drain(..) {
            let publish = match spec.allow_pin {
                true => Region::publish_pinnable,
                false => Region::publish,
            };
            publish(&region, &spec.name, spec.permissions())?;
            self.published.push(spec.name.clone());
            self.made.insert(spec.name, region.info()?);
        }
        Ok(())
    }
}

/// From the first change on, dying would leave half of the work in place.
fn block_signals() -> nix::Result<()> {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM]).thread_block()
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        for name in &self.published {
            if let Err(error) = self.control.unpublish(name) {
                output::note(&format!("peermem: while undoing: {error}"));
            }
        }
    }
}
