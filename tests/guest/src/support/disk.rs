// SPDX-License-Identifier: MIT OR Apache-2.0

//! The NVMe disk, and file systems on it.

use super::{KernelModule, run, wait_until};
use anyhow::Result;
use peermem_harness::device::NVME;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

/// The disk has its driver until drop.
pub struct Disk {
    pub path: PathBuf,
    _driver: KernelModule,
}

impl Disk {
    /// The driver is slow to start, so those who want it at the same time share it.
    pub fn shared() -> Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<Disk>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().expect("no holder panics");
        if let Some(disk) = current.upgrade() {
            return Ok(disk);
        }
        let (_driver, mut path) = (KernelModule::load("nvme", &[])?, PathBuf::new());
        wait_until("the disk is there", || {
            let controllers = fs::read_dir(NVME.sysfs().join("nvme")).into_iter();
            let name = controllers
                .flatten()
                .flatten()
                .next()
                .map(|it| it.file_name());
            path = format!("/dev/{}n1", name.unwrap_or_default().to_string_lossy()).into();
            Ok(File::open(&path).is_ok())
        })?;
        let disk = Arc::new(Self { path, _driver });
        *current = Arc::downgrade(&disk);
        Ok(disk)
    }
}

pub fn direct() -> OpenOptions {
    File::options().custom_flags(libc::O_DIRECT).clone()
}

pub fn open_direct(path: impl AsRef<Path>) -> Result<File> {
    Ok(direct().read(true).write(true).create(true).open(path)?)
}

/// A new file system on the disk, mounted until drop.
pub struct Volume {
    _disk: Arc<Disk>,
}

impl Volume {
    pub const ROOT: &str = "/tmp/volume";

    pub fn ext4(size: &str, options: &str) -> Result<Self> {
        let format = format!("mkfs.ext4 -qF -b 4096 -E nodiscard,lazy_journal_init DISK {size}");
        Self::new("ext4", &format, &format!("noinit_itable,{options}"))
    }

    pub fn xfs() -> Result<Self> {
        Self::new("xfs", "mkfs.xfs -qfK DISK", "defaults")
    }

    fn new(kind: &str, format: &str, options: &str) -> Result<Self> {
        let disk = Disk::shared()?;
        let (path, root) = (disk.path.to_string_lossy(), Self::ROOT);
        let script = format!(
            "modprobe {kind}; {}; mkdir -p {root}; mount -t {kind} -o {options} {path} {root}; chmod 777 {root}",
            format.replace("DISK", &path)
        );
        run(&["sh", "-ec", &script])?;
        Ok(Self { _disk: disk })
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", Self::ROOT)
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        let verb = if is_frozen { "--freeze" } else { "--unfreeze" };
        run(&["fsfreeze", verb, Self::ROOT]).map(drop)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // If it stays, so does the driver, which fails the check after each test.
        let _ = self.set_frozen(false);
        let _ = wait_until("it is unmounted", || {
            Ok(nix::mount::umount(Self::ROOT).is_ok())
        });
    }
}
