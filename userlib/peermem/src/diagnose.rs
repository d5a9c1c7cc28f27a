// SPDX-License-Identifier: MIT OR Apache-2.0

//! Works out why a registration failed, since libibverbs gives only an errno.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::time::{ClockId, clock_gettime};

use crate::address_space::has_device_memory;
use crate::bounds::check_within;
use crate::error::Failure;
use crate::export::NO_WINDOWS;
use crate::mmap::page_size;
use crate::node::{is_loaded, not_loaded};
use crate::{
    Access, Cause, Control, Error, Log, Memlock, Mr, Pd, Refusal, Rights, Route, What,
    dmabuf_route_obstacle, peer_route_obstacle,
};

/// How far back in the refusal log to look for ours.
const RECENT_REFUSALS: u64 = 256;

/// What was being registered.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    /// Memory of the handle with this id.
    Handle(u64),
    Pointer,
    DmaBuf {
        dmabuf: BorrowedFd<'a>,
        offset: u64,
    },
}

enum Outcome {
    Verb(Errno),
    Export(Failure),
}

/// What an outcome means.
enum Finding {
    /// Something is wrong with this request.
    Specific(Failure),
    /// This kernel or NIC does not have the route at all.
    Absent(String),
}

/// The routes that have failed so far. Nothing is looked up until all have.
pub(crate) struct Attempts<'a> {
    pd: &'a Pd,
    subject: Subject<'a>,
    address: u64,
    length: u64,
    access: Access,
    began: Duration,
    failed: Vec<(Route, Outcome)>,
}

impl<'a> Attempts<'a> {
    pub fn begin(
        pd: &'a Pd,
        subject: Subject<'a>,
        address: u64,
        length: usize,
        access: Access,
    ) -> Self {
        // Unlike the exact clock, this one needs no system call on any clock source.
        let began =
            clock_gettime(ClockId::CLOCK_REALTIME_COARSE).map_or(Duration::ZERO, Into::into);
        Self {
            pd,
            subject,
            address,
            length: length as u64,
            access,
            began,
            failed: Vec::new(),
        }
    }

    pub fn note(&mut self, route: Route, result: Result<Mr, Errno>) -> Option<Mr> {
        result
            .map_err(|errno| self.failed.push((route, Outcome::Verb(errno))))
            .ok()
    }

    pub fn export_failed(&mut self, failure: Failure) {
        // Ordinary memory has no dma-buf route that could have failed.
        if failure
            .refusal
            .is_none_or(|refusal| refusal.cause != Cause::HostMemory)
        {
            self.failed.push((Route::DmaBuf, Outcome::Export(failure)));
        }
    }

    /// One error for all routes. The first specific finding gives it its errno and refusal.
    #[cold]
    pub fn explain(&self, operation: String) -> Error {
        let control = Control::open().ok();
        let (mut first, mut texts, mut errnos) = (None, Vec::new(), Vec::new());
        for &(route, ref outcome) in &self.failed {
            let (errno, finding) = match outcome {
                Outcome::Export(failure) => (failure.errno, Finding::Specific(failure.clone())),
                &Outcome::Verb(errno) => (errno as i32, self.find(route, errno, control.as_ref())),
            };
            let text = match finding {
                Finding::Specific(failure) => {
                    first.get_or_insert_with(|| failure.clone());
                    failure.text
                }
                Finding::Absent(text) => text,
            };
            texts.push((route, text));
            errnos.push((route, errno));
        }
        texts.dedup_by(|second, first| second.1 == first.1);
        let mut failure = first.unwrap_or_else(|| Errno::EOPNOTSUPP.into());
        let clauses: Vec<_> = texts
            .iter()
            .map(|(route, text)| format!("{route} route: {text}"))
            .collect();
        failure.text = clauses.join(". The ");
        failure.during(operation).with_route_errnos(errnos)
    }

    fn find(&self, route: Route, errno: Errno, control: Option<&Control>) -> Finding {
        if let Some(refusal) = control.and_then(|control| self.logged_refusal(control, route)) {
            return Finding::Specific(refusal.into());
        }
        match route {
            Route::Peer => self.find_on_peer_route(errno, control),
            _ => self.find_on_dmabuf_route(errno, control),
        }
    }

    fn find_on_peer_route(&self, errno: Errno, control: Option<&Control>) -> Finding {
        match errno {
            Errno::ENOMEM | Errno::EPERM => self.find_behind_memlock(errno, control),
            Errno::EFAULT => self.find_behind_efault(control),
            _ if control.is_none() => Finding::Specific(unexplained(errno)),
            _ => Finding::Specific(errno.into()),
        }
    }

    /// The RDMA core tests the limit before it looks at the memory, so the limit hides every other
    /// cause. It is blamed only if raising it could help.
    fn find_behind_memlock(&self, errno: Errno, control: Option<&Control>) -> Finding {
        let Some(blamed) = Memlock::current().blame(errno as i32, self.address, self.length) else {
            return Finding::Specific(errno.into());
        };
        if self.is_ordinary_memory() {
            return Finding::Specific(blamed);
        }
        peer_route_obstacle(control)
            .map(Finding::Absent)
            .or_else(|| self.find_by_first_byte(control))
            .unwrap_or(Finding::Specific(blamed))
    }

    /// What keeps even one byte from being registered, unless that is the limit again.
    fn find_by_first_byte(&self, control: Option<&Control>) -> Option<Finding> {
        let trial = Self::begin(self.pd, self.subject, self.address, 1, self.access);
        let start = std::ptr::without_provenance_mut(self.address as usize);
        // SAFETY: The MR is dropped before its keys get out.
        match unsafe { Mr::peer(self.pd, start, 1, self.access) } {
            Ok(_) | Err(Errno::ENOMEM | Errno::EPERM) => None,
            Err(errno) => Some(trial.find(Route::Peer, errno, control)),
        }
    }

    fn find_behind_efault(&self, control: Option<&Control>) -> Finding {
        if let Some(refusal) = control.and_then(|control| self.queried_refusal(control)) {
            return Finding::Specific(refusal.into());
        }
        if self.is_ordinary_memory() {
            return Finding::Specific(Failure::new(
                libc::EFAULT,
                "the range has no device memory, and the kernel could not pin it; it must be mapped \
                 with the access that is asked for, and not lie past the end of a file",
            ));
        }
        if matches!(self.subject, Subject::Pointer) && control.is_none() && !is_loaded() {
            return Finding::Specific(Failure {
                errno: libc::EFAULT,
                ..not_loaded()
            });
        }
        match (peer_route_obstacle(control), control) {
            (Some(obstacle), _) => Finding::Absent(obstacle),
            (None, None) => Finding::Specific(unexplained(Errno::EFAULT)),
            (None, Some(_)) => Finding::Absent(format!(
                "the driver of {} does not use peer-memory clients; use a driver that does, or the dma-buf route",
                self.pd.device_name()
            )),
        }
    }

    /// Whether the range is known to need no peer client.
    fn is_ordinary_memory(&self) -> bool {
        matches!(self.subject, Subject::Pointer)
            && has_device_memory(self.address..self.address + self.length).is_ok_and(|has| !has)
    }

    fn find_on_dmabuf_route(&self, errno: Errno, control: Option<&Control>) -> Finding {
        if let Err(failure) = self.check_foreign_dmabuf() {
            return Finding::Specific(failure);
        }
        match errno {
            Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT => {
                let mut text = dmabuf_route_obstacle(&self.pd.device_name());
                // The module's own refusal of an importer has the same errno, and is in its log.
                if control.is_none() && is_loaded() {
                    text += "; or else peermem refused that driver, which `peermem doctor` shows to root";
                }
                Finding::Absent(text)
            }
            Errno::EINVAL if self.access.contains(Access::MW_BIND) => {
                Finding::Specific(Failure::new(libc::EINVAL, NO_WINDOWS))
            }
            _ if control.is_none() => Finding::Specific(unexplained(errno)),
            _ => Finding::Specific(errno.into()),
        }
    }

    fn check_foreign_dmabuf(&self) -> Result<(), Failure> {
        let Subject::DmaBuf { dmabuf, offset } = self.subject else {
            return Ok(());
        };
        let fdinfo = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", dmabuf.as_raw_fd()));
        if fdinfo.is_ok_and(|fdinfo| !fdinfo.contains("exp_name:")) {
            return Err(Failure::new(
                libc::EINVAL,
                "the descriptor is not a dma-buf",
            ));
        }
        check_within(
            offset,
            self.length,
            nix::sys::stat::fstat(dmabuf)?.st_size as u64,
        )?;
        if offset % page_size() != self.address % page_size() {
            let text = format!(
                "the offset and the address {:#x} differ within their pages",
                self.address
            );
            return Err(Failure::new(libc::EINVAL, text));
        }
        Ok(())
    }

    /// The latest refusal that the module logged for this very attempt.
    fn logged_refusal(&self, control: &Control, route: Route) -> Option<Refusal> {
        let mut after = control
            .module()
            .ok()?
            .total_refusals
            .saturating_sub(RECENT_REFUSALS);
        let mut latest = None;
        while let Ok(Some(event)) = control.next_event(Log::Refusals, after) {
            after = event.sequence;
            let same_memory = match (route, &self.subject) {
                (Route::Peer, _) => {
                    event.id.is_none()
                        && (event.address, event.length) == (self.address, self.length)
                }
                (_, &Subject::Handle(id)) => event.id == Some(id),
                _ => event.id.is_some(),
            };
            let ours = [0, std::process::id() as i32].contains(&event.process.pid)
                && event.time >= SystemTime::UNIX_EPOCH + self.began;
            if let (What::Refused(refusal), true) = (event.what, same_memory && ours) {
                latest = Some(refusal);
            }
        }
        latest
    }

    /// What is wrong with a bare pointer's memory, which the module may never have been asked about.
    fn queried_refusal(&self, control: &Control) -> Option<Refusal> {
        if !matches!(self.subject, Subject::Pointer) {
            return None;
        }
        let (mut address, end) = (self.address, self.address + self.length);
        while address < end {
            let start = std::ptr::without_provenance(address as usize);
            let query = control.query(start, (end - address) as usize).ok()?;
            if query.refusal.is_some() {
                return query.refusal;
            }
            if self.access.writes() && !query.rights.contains(Rights::WRITE) {
                return Some(Refusal::new(Cause::ReadOnly, address, 0));
            }
            address += query.length.max(1);
        }
        None
    }
}

fn unexplained(errno: Errno) -> Failure {
    let Failure { errno, text, .. } = errno.into();
    let advice =
        "the cause cannot be looked up without /dev/peermem, so have root run `peermem doctor`";
    Failure::new(errno, format!("{text}; {advice}"))
}
