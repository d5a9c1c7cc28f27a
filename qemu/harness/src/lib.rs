// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's side of the tests: declares them, and runs one when the host's runner says so.
//!
//! A test is a function under [`guest_test`] that returns `()` or `anyhow::Result<()>`. It runs as
//! root in a process of its own.

pub mod connectx;
pub mod host;
pub mod protocol;

pub use crate::protocol::test::Description;
pub use crate::protocol::{
    Arch, Kernel, LOAD_MODULE, Means, NicKind, Profile, Route, Series, device, reserved,
};
#[doc(hidden)]
pub use inventory::submit;
pub use peermem_harness_macros::{after_boot, after_each, guest_test};

use crate::protocol::test::PASSED;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::process::ExitCode;
use std::str::FromStr;

#[doc(hidden)]
pub struct Test {
    pub path: &'static str,
    pub configure: fn(&mut Description),
    pub run: fn() -> Result<()>,
}
inventory::collect!(Test);

impl Test {
    fn name(&self) -> &'static str {
        self.path
            .split_once("::")
            .map_or(self.path, |(_crate, name)| name)
    }

    fn describe(&self) -> Description {
        let mut description = Description::new(self.name());
        (self.configure)(&mut description);
        description
    }
}

#[doc(hidden)]
pub struct Hook {
    pub moment: &'static str,
    pub run: fn() -> Result<()>,
}
inventory::collect!(Hook);

/// What a test or hook may return.
pub trait Outcome {
    #[doc(hidden)]
    fn into_result(self) -> Result<()>;
}

impl Outcome for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl<E: Into<anyhow::Error>> Outcome for Result<(), E> {
    fn into_result(self) -> Result<()> {
        self.map_err(Into::into)
    }
}

/// Turns an option as it is written into a field of [`Description`].
#[doc(hidden)]
pub trait Setting<Field> {
    fn convert(self) -> Field;
}

impl<T, const N: usize> Setting<Vec<T>> for [T; N] {
    fn convert(self) -> Vec<T> {
        self.into()
    }
}

impl Setting<Option<String>> for &str {
    fn convert(self) -> Option<String> {
        Some(self.into())
    }
}

fn from_environment<T: FromStr>(name: &str) -> T {
    let value = std::env::var(name)
        .ok()
        .and_then(|value| value.parse().ok());
    value.unwrap_or_else(|| panic!("the rig sets ${name}"))
}

/// The kernel that this test runs on.
pub fn kernel() -> Kernel {
    from_environment("PEERMEM_KERNEL")
}

/// The series of that kernel.
pub fn series() -> Series {
    from_environment("PEERMEM_SERIES")
}

/// Whether that series has `means` on this architecture. For a test that expects another result without it.
pub fn has(means: Means) -> bool {
    series().has(means)
}

/// The NIC of this guest.
pub fn nic() -> NicKind {
    from_environment("PEERMEM_NIC")
}

/// The route that it has. A ConnectX on the peer route takes dma-bufs as well.
pub fn route() -> Route {
    from_environment("PEERMEM_ROUTE")
}

/// The machine that this test runs on.
pub fn profile() -> Profile {
    from_environment("PEERMEM_MACHINE")
}

fn run_hooks(moment: &str) -> Result<()> {
    for device in device::ALL {
        ensure!(
            device.sysfs().exists(),
            "the device {} ({}) is missing",
            device.id,
            device.bdf
        );
    }
    let name = nic().device_name();
    ensure!(
        Path::new("/sys/class/infiniband").join(name).exists(),
        "the device {name} is missing"
    );
    let hooks = inventory::iter::<Hook>();
    hooks
        .filter(|hook| hook.moment == moment)
        .try_for_each(|hook| (hook.run)())
}

/// The `main` of the program that holds the tests.
pub fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut tests = inventory::iter::<Test>();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["list"] => {
            let descriptions: Vec<_> = tests.map(Test::describe).collect();
            println!("{}", serde_json::to_string(&descriptions)?);
            return Ok(ExitCode::SUCCESS);
        }
        // Tests unbind devices and unload modules.
        _ if std::env::var_os("PEERMEM_MACHINE").is_none() => bail!("run this with `make test`"),
        ["run", name] => {
            let test = tests.find(|test| test.name() == name);
            (test
                .with_context(|| format!("there is no test {name}"))?
                .run)()?;
        }
        [moment @ ("after-boot" | "after-each")] => run_hooks(moment)?,
        _ => bail!("expected `list`, `run NAME`, `after-boot` or `after-each`"),
    }
    Ok(ExitCode::from(PASSED))
}
