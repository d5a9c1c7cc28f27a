// SPDX-License-Identifier: MIT OR Apache-2.0

//! Owned mode: making peermem the driver of a device, and undoing that.

use std::{fs, path::Path};

use crate::error::{During, Failure};
use crate::node::not_loaded;
use crate::{PciAddress, Result};

const DRIVER: &str = "peermem";
const PROBE: &str = "/sys/bus/pci/drivers_probe";

/// A device that is bound to peermem, so that resets and PCIe errors revoke its regions too.
///
/// Dropping it gives the device back, which revokes those regions.
#[derive(Debug)]
#[must_use = "dropping it gives the device back"]
pub struct TakenDevice {
    address: PciAddress,
    /// `None` if there is nothing to undo.
    before: Option<Binding>,
}

#[derive(Debug, Default)]
struct Binding {
    driver: Option<String>,
    driver_override: Option<String>,
}

impl TakenDevice {
    /// Unbinds the device from its driver, if it has one, and binds it to peermem. Needs root.
    ///
    /// Borrowed regions of the device are revoked. A device that peermem has already is left as it
    /// is, now and on drop.
    pub fn take(address: PciAddress) -> Result<Self> {
        let mut taken = Self {
            address,
            before: None,
        };
        taken.rebind().during(|| format!("take device {address}"))?;
        Ok(taken)
    }

    fn rebind(&mut self) -> Result<(), Failure> {
        let address = self.address;
        let driver_override = read_override(address)?;
        let driver = address.driver();
        if driver.as_deref() == Some(DRIVER) {
            return Ok(());
        }
        if !Path::new("/sys/bus/pci/drivers").join(DRIVER).exists() {
            return Err(not_loaded());
        }
        set_override(address, DRIVER)?;
        self.before = Some(Binding {
            driver,
            // An override that names peermem is left from a take that was killed.
            driver_override: driver_override.filter(|name| name != DRIVER),
        });
        unbind(address)?;
        bind(address, DRIVER)
    }

    /// Leaves the device with peermem, until [`give_back`] is called for it.
    pub fn keep(mut self) {
        self.before = None;
    }

    /// Returns the device to the driver that it had, and reports what dropping would ignore.
    pub fn give_back(mut self) -> Result<()> {
        self.restore()
            .during(|| format!("give device {} back", self.address))
    }

    fn restore(&mut self) -> Result<(), Failure> {
        self.before
            .take()
            .map_or(Ok(()), |before| before.restore(self.address))
    }
}

impl Drop for TakenDevice {
    fn drop(&mut self) {
        let _ = self.restore();
    }
}

impl Binding {
    fn restore(&self, address: PciAddress) -> Result<(), Failure> {
        set_override(address, self.driver_override.as_deref().unwrap_or_default())?;
        if address.driver().as_deref() == Some(DRIVER) {
            unbind(address)?;
        }
        match &self.driver {
            Some(driver) if address.driver().is_none() => bind(address, driver),
            _ => Ok(()),
        }
    }
}

/// Unbinds a device from peermem, which revokes its regions, and lets the kernel pick its driver.
///
/// It also undoes a take that was killed half way, which leaves a device that only peermem may bind.
pub fn give_back(address: PciAddress) -> Result<()> {
    let steps = || {
        let is_reserved = read_override(address)?.as_deref() == Some(DRIVER);
        let driver = address.driver();
        if !is_reserved && driver.as_deref() != Some(DRIVER) {
            let found = driver.map_or_else(
                || format!("it has none; `echo {address} >{PROBE}` lets the kernel pick one"),
                |driver| format!("it has {driver}"),
            );
            let text = format!("peermem is not its driver: {found}");
            return Err(Failure::new(libc::EINVAL, text));
        }
        Binding::default().restore(address)?;
        write(PROBE, address)
    };
    steps().during(|| format!("give device {address} back"))
}

fn read_override(address: PciAddress) -> Result<Option<String>, Failure> {
    let name = address.read("driver_override")?.trim().to_owned();
    Ok(Some(name).filter(|name| name != "(null)"))
}

fn set_override(address: PciAddress, driver: &str) -> Result<(), Failure> {
    write(address.sysfs().join("driver_override"), driver)
}

fn bind(address: PciAddress, driver: &str) -> Result<(), Failure> {
    write(format!("/sys/bus/pci/drivers/{driver}/bind"), address)
}

fn unbind(address: PciAddress) -> Result<(), Failure> {
    match address.driver() {
        Some(_) => write(address.sysfs().join("driver/unbind"), address),
        None => Ok(()),
    }
}

fn write(path: impl AsRef<Path>, value: impl std::fmt::Display) -> Result<(), Failure> {
    fs::write(&path, format!("{value}\n")).map_err(|error| {
        let Failure { errno, text, .. } = error.into();
        let remedy = if errno == libc::EACCES {
            "; run as root"
        } else {
            ""
        };
        Failure::new(
            errno,
            format!("{}: {text}{remedy}", path.as_ref().display()),
        )
    })
}
