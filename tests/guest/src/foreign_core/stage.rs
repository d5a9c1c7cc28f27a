// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts `tests/kmod/unruly_core.c` in the place of the kernel's peer-memory core.

use crate::cards::engine::Edu;
use crate::support::pci::Binding;
use crate::support::*;
use anyhow::Result;
use nix::kmod::{DeleteModuleFlags, ModuleInitFlags, delete_module, finit_module};
use peermem::{Control, Options};
use peermem_drivers::unruly_core::{Call, Mr};
use peermem_harness::device::EDU;
use peermem_harness::{Means, has};
use std::fs::{self, File};

fn unload_peermem() -> Result<()> {
    let unload = || delete_module(c"peermem", DeleteModuleFlags::O_NONBLOCK);
    wait_until("the module unloads", || Ok(unload().is_ok()))
}

/// The RDMA modules that had to make way. They and peermem come back on drop.
struct Displaced(Vec<String>);

impl Displaced {
    fn new() -> Result<Self> {
        let mut this = Self(Vec::new());
        unload_peermem()?;
        let exports = |module: &&str| {
            let file = run(&["modinfo", "--filename", module]).unwrap_or_default();
            run(&[
                "grep",
                "-q",
                "ib_register_peer_memory_client",
                file.trim_end(),
            ])
            .is_ok()
        };
        if let Some(core) = ["ib_core", "ib_uverbs"].into_iter().find(exports) {
            delete_link()?;
            this.unload(core)?;
        }
        Ok(this)
    }

    fn unload(&mut self, module: &str) -> Result<()> {
        while let Some(holder) = fs::read_dir(format!("/sys/module/{module}/holders"))?.next() {
            self.unload(&holder?.file_name().to_string_lossy())?;
        }
        run(&["rmmod", module])?;
        self.0.push(module.into());
        Ok(())
    }
}

impl Drop for Displaced {
    fn drop(&mut self) {
        // The check after each test reports a failure.
        for module in self.0.iter().rev() {
            let _ = run(&["modprobe", module]);
        }
        if !self.0.is_empty() {
            let _ = add_link();
        }
        let _ = run(&peermem_harness::LOAD_MODULE);
    }
}

/// peermem, loaded onto the core until drop.
struct Client;

impl Client {
    fn load() -> Result<Self> {
        let image = File::open(run(&["modinfo", "--filename", "peermem"])?.trim_end())?;
        let parameters = if has(Means::P2pCheck) {
            c""
        } else {
            c"trust_p2p=1"
        };
        // It was built with the symbol versions of our own core.
        let flags = ModuleInitFlags::MODULE_INIT_IGNORE_MODVERSIONS;
        finit_module(image, parameters, flags)?;
        Ok(Self)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = unload_peermem();
    }
}

/// The core, whose NIC is an `edu`. Make it first, so that it is dropped last.
pub struct Core {
    // In the order of teardown.
    _client: Client,
    _binding: Binding,
    _module: KernelModule,
    _displaced: Displaced,
}

impl Core {
    pub fn load() -> Result<Self> {
        Self::with_driver("unruly_core")
    }

    /// `driver` is the name of the NIC's PCI driver.
    pub fn with_driver(driver: &str) -> Result<Self> {
        let (_displaced, name) = (Displaced::new()?, "unruly_core");
        let words = [
            ("XX_register", "ib_register"),
            ("XX_unregister", "ib_unregister"),
        ];
        let _module = KernelModule::load_reworded(name, name, &words, &format!("driver={driver}"))?;
        let _binding = Binding::new(EDU, driver)?;
        Ok(Self {
            _client: Client::load()?,
            _binding,
            _module,
            _displaced,
        })
    }

    /// Registers in the proper order, and returns the first DMA address too.
    pub fn register(&self, map: &Mmap, get_pages: Call) -> Result<(Mr, u64)> {
        self.register_at(map.address(0), map.length(), get_pages)
    }

    pub fn register_at(&self, start: u64, length: usize, get_pages: Call) -> Result<(Mr, u64)> {
        let mr = Mr::new(start, length)?;
        mr.call(Call::Acquire)?;
        mr.call(get_pages)?;
        let address = mr.call(Call::DmaMap)?;
        Ok((mr, address))
    }

    /// Has the NIC write to `address`, and says whether the bytes then begin what `read` returns.
    pub fn write_arrives(&self, address: u64, read: impl Fn() -> Result<Vec<u8>>) -> Result<bool> {
        let source = Memory::create(Kind::Host, PAGE, Options::default())?;
        let (bytes, card) = (pattern(fastrand::u64(..), 64), pci::bar(EDU).device);
        source.write_at(0, &bytes)?;
        let engine = Edu::new(&Control::open()?, card)?;
        engine.fetch(source.attach(card, None)?.runs[0].address, bytes.len())?;
        engine.store(0..bytes.len(), address)?;
        source.detach(card)?;
        Ok(read()?.starts_with(&bytes))
    }
}
