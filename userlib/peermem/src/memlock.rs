// SPDX-License-Identifier: MIT OR Apache-2.0

//! The limit on locked memory, which `ibv_reg_mr` tests before it looks at the memory.

use std::fs;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::Bytes;
use crate::error::Failure;
use crate::mmap::page_size;

const CAP_IPC_LOCK: u32 = 14;
/// The inode of the initial user namespace, the only one whose capabilities count.
const INITIAL_USER_NAMESPACE: &str = "user:[4026531837]";

/// The memlock limit in force for this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memlock {
    /// The limit in bytes; `None` if there is none.
    pub limit: Option<u64>,
    /// The bytes that this process has pinned already.
    pub pinned: u64,
    /// Whether `CAP_IPC_LOCK` lifts the limit.
    pub exempt: bool,
}

impl Memlock {
    /// How to raise the limit.
    pub const REMEDY: &str = "raise it where the job starts: `ulimit -l`, LimitMEMLOCK= in a \
                              systemd unit, or `--ulimit memlock=-1` for a container";

    /// Reads the limit and its use.
    pub fn current() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let field = |name, radix| {
            let value = status.lines().find_map(|line| line.strip_prefix(name))?;
            u64::from_str_radix(value.split_whitespace().next()?, radix).ok()
        };
        let in_container = fs::read_link("/proc/self/ns/user")
            .is_ok_and(|link| link.as_os_str() != INITIAL_USER_NAMESPACE);
        let soft = getrlimit(Resource::RLIMIT_MEMLOCK)
            .ok()
            .map(|limits| limits.0);
        Self {
            limit: soft.filter(|&soft| soft != RLIM_INFINITY),
            pinned: field("VmPin:", 10).unwrap_or(0) << 10,
            exempt: !in_container && field("CapEff:", 16).unwrap_or(0) & (1 << CAP_IPC_LOCK) != 0,
        }
    }

    /// Blames the limit for `errno`, if registering this range would pass it.
    pub(crate) fn blame(self, errno: i32, address: u64, length: u64) -> Option<Failure> {
        let page = page_size();
        let pages = (address % page)
            .checked_add(length)?
            .checked_next_multiple_of(page)?;
        let needed = pages.saturating_add(self.pinned);
        let limit = self.limit.filter(|&limit| !self.exempt && needed > limit)?;
        let pinned = match self.pinned {
            0 => String::new(),
            pinned => format!(", counting the {} that it has pinned", Bytes(pinned)),
        };
        let (limit, needed, remedy) = (Bytes(limit), Bytes(needed), Self::REMEDY);
        Some(Failure::new(
            errno,
            format!(
                "the memlock limit of this process is {limit} and it needs {needed}{pinned}; {remedy}"
            ),
        ))
    }
}
