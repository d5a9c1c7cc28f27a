// SPDX-License-Identifier: MIT OR Apache-2.0

//! Commands, sysfs files and waiting.

use super::PATIENCE;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use nix::kmod::{DeleteModuleFlags, delete_module, init_module};
use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

pub(super) const PARAMETERS: &str = "/sys/module/peermem/parameters";

/// Runs a command that must succeed, and returns its output.
pub fn run(command: &[&str]) -> Result<String> {
    let output = Command::new(command[0]).args(&command[1..]).output();
    let output = output.with_context(|| format!("starting {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "{command:?} failed with {}:\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout.into_owned())
}

/// The text of a file, without the final newline.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let text = fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
    Ok(text.trim_end().to_owned())
}

pub fn write_text(path: impl AsRef<Path>, text: &str) -> Result<()> {
    let path = path.as_ref();
    fs::write(path, text).with_context(|| format!("writing {text:?} to {}", path.display()))
}

/// Waits for something that gives no notice.
pub fn wait_until(what: &str, mut happened: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !happened()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2).max(start.elapsed() / 8));
    }
    Ok(())
}

/// A module parameter that has another value until drop.
#[must_use]
pub struct Parameter {
    path: PathBuf,
    before: String,
}

impl Parameter {
    pub fn set(name: &str, value: &str) -> Result<Self> {
        Self::of_module("peermem", name, value)
    }

    pub fn of_module(module: &str, name: &str, value: &str) -> Result<Self> {
        let path = PathBuf::from(format!("/sys/module/{module}/parameters/{name}"));
        let before = read_text(&path)?;
        write_text(&path, value)?;
        Ok(Self { path, before })
    }
}

impl Drop for Parameter {
    fn drop(&mut self) {
        // The check after each test reports a failure.
        let _ = write_text(&self.path, &self.before);
    }
}

/// A kernel module that is loaded until drop.
#[must_use]
pub struct KernelModule(&'static str);

impl KernelModule {
    pub fn load(name: &'static str, parameters: &[&str]) -> Result<Self> {
        run(&[&["modprobe", name], parameters].concat()).map(|_| Self(name))
    }

    /// Loads the module `file` with other words for some of its own, after which it is called `name`.
    /// That is for names which would mislead `depmod`.
    pub fn load_reworded(
        name: &'static str,
        file: &str,
        words: &[(&str, &str)],
        parameters: &str,
    ) -> Result<Self> {
        let mut image = fs::read(run(&["modinfo", "--filename", file])?.trim_end())?;
        for (old, new) in words {
            let new = format!("{new:\0<0$}", old.len());
            let places = image
                .windows(old.len())
                .positions(|it| it == old.as_bytes());
            for at in places.collect_vec() {
                image[at..][..old.len()].copy_from_slice(new.as_bytes());
            }
        }
        init_module(&image, &CString::new(parameters)?)?;
        Ok(Self(name))
    }
}

impl Drop for KernelModule {
    fn drop(&mut self) {
        // It stays only if the test has leaked a file, which fails the check after each test.
        let name = CString::new(self.0).expect("a module's name");
        let _ = delete_module(&name, DeleteModuleFlags::O_NONBLOCK);
    }
}

/// Goes to sleep as far as freezing every process, and wakes. The guest's root would not survive more.
pub fn sleep_and_wake() -> Result<()> {
    let _at_once = Parameter::of_module("suspend", "pm_test_delay", "0")?;
    write_text("/sys/power/pm_test", "freezer")?;
    let slept = write_text("/sys/power/state", "freeze");
    write_text("/sys/power/pm_test", "none").and(slept)
}
