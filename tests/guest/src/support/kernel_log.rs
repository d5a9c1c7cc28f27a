// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the kernel logs while a test runs. The host looks only for splats.

use anyhow::Result;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

pub struct KernelLog(File);

impl KernelLog {
    pub fn follow() -> Result<Self> {
        let mut options = File::options();
        let mut file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self(file))
    }

    /// All that was logged since [`Self::follow`].
    pub fn lines(mut self) -> Result<Vec<String>> {
        let (mut record, mut lines) = ([0; 8192], Vec::new());
        loop {
            let length = match self.0.read(&mut record) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(lines),
                length => length?,
            };
            lines.push(String::from_utf8_lossy(&record[..length]).into_owned());
        }
    }

    /// Checks that neither the module nor the peer-memory core has logged since [`Self::follow`].
    #[track_caller]
    pub fn assert_silent(self) -> Result<()> {
        for text in self.lines()? {
            assert!(!text.contains("peer"), "the kernel logged: {text}");
        }
        Ok(())
    }
}
