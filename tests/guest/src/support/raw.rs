// SPDX-License-Identifier: MIT OR Apache-2.0

//! A valid call of every ioctl, as bytes that a test can spoil.

use super::{Disk, Kind, Memory, Mmap, PAGE, direct, pci};
use anyhow::Result;
use nix::errno::Errno;
use peermem::sys::*;
use peermem::{Cause, Control, Options, Permissions, Refusal, Region};
use peermem_harness::{Means, device, has};
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;

pub const HEADER: usize = size_of::<peermem_header>();
pub const FLAGS: usize = offset_of!(peermem_header, flags);

/// One command with its argument.
#[derive(Clone)]
pub struct Call<'a> {
    pub name: &'static str,
    pub request: u32,
    pub file: BorrowedFd<'a>,
    pub bytes: Vec<u8>,
    /// The offset of `out_fd`, if the command makes a descriptor.
    pub out_fd: Option<usize>,
    /// The offsets of the fields that must be zero.
    pub reserved: Vec<usize>,
}

impl Call<'_> {
    pub fn get(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(self.bytes[offset..][..4].try_into().expect("4 bytes"))
    }

    pub fn set(&mut self, offset: usize, value: u32) {
        self.bytes[offset..][..4].copy_from_slice(&value.to_ne_bytes());
    }

    /// Cuts the argument short or pads it with zeroes, and says so in its header.
    pub fn resize(&mut self, size: usize) {
        self.bytes.resize(size.max(HEADER), 0);
        self.set(0, size as u32);
    }

    /// Makes the call, and closes the descriptor that it makes.
    pub fn run(&mut self) -> nix::Result<()> {
        let argument = self.bytes.as_mut_ptr();
        // SAFETY: the module writes only within the struct that it knows, and only as much of it as
        // the header claims. `resize` keeps that much room.
        unsafe { self.run_at(argument) }?;
        if let Some(offset) = self.out_fd {
            // SAFETY: the call has just made the descriptor.
            drop(unsafe { OwnedFd::from_raw_fd(self.get(offset) as _) });
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The module may write the argument at `pointer`, which may also be a bad one.
    pub unsafe fn run_at(&self, pointer: *mut u8) -> nix::Result<()> {
        // SAFETY: the caller answers for the pointer.
        let result = unsafe { libc::ioctl(self.file.as_raw_fd(), self.request.into(), pointer) };
        Errno::result(result).map(drop)
    }

    /// What the module wrote in the header.
    pub fn refusal(&self) -> Option<Refusal> {
        // SAFETY: the bytes start with a header, which holds only integers.
        let header = unsafe {
            self.bytes
                .as_ptr()
                .cast::<peermem_header>()
                .read_unaligned()
        };
        refusal_in(header)
    }
}

fn refusal_in(header: peermem_header) -> Option<Refusal> {
    (header.out_refusal != PEERMEM_REFUSAL_NONE).then(|| Refusal {
        cause: Cause::from_raw(header.out_refusal),
        asked: header.out_asked,
        limit: header.out_limit,
    })
}

/// What the calls work on. Making one of them does not make another invalid.
pub struct Stage {
    pub control: Control,
    pub region: Region,
    doomed: Region,
    unnamed: Region,
    attached: Region,
    runs: Mmap,
    _card: pci::Binding,
    foreign: Memory,
    ranges: Box<[peermem_range; 2]>,
    physical: u64,
    file: File,
    _disk: Arc<Disk>,
}

const CARD: device::Device = device::EDU;
const OLD_NAME: &str = "stage-old";
const NEW_NAME: &str = "stage-new";

pub fn name_field(name: &str) -> [u8; PEERMEM_NAME_SIZE as usize] {
    std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0))
}

impl Stage {
    pub fn new() -> Result<Self> {
        let region = || Memory::create(Kind::Host, PAGE, Options::default());
        let range = |page: usize| peermem_range {
            offset: (page * PAGE) as u64,
            length: PAGE as u64,
        };
        // So that the log has an event.
        region()?.revoke()?;
        let permissions = Permissions {
            uid: 0,
            gid: 0,
            mode: 0o600,
        };
        region()?.publish(OLD_NAME, permissions)?;
        let (_card, attached) = (pci::Binding::new(CARD, "peermem")?, region()?);
        attached.attach(pci::bar(CARD).device, Some(48))?;
        let disk = Disk::shared()?;
        Ok(Self {
            file: direct().read(true).open(&disk.path)?,
            _disk: disk,
            attached,
            runs: Mmap::anonymous(PAGE)?,
            _card,
            control: Control::open()?,
            region: region()?,
            doomed: region()?,
            unnamed: region()?,
            foreign: Memory::new(Kind::Sysfs, 2 * PAGE)?,
            ranges: Box::new([range(3), range(1)]),
            physical: pci::resource(device::BAR, pci::MEMORY_BAR)?.start,
        })
    }

    pub fn calls<'a>(&'a self) -> Vec<Call<'a>> {
        macro_rules! call {
            ($file:expr, $command:ident, $type:ident { $($field:ident: $value:expr),* }
             $(, $out_fd:ident)? $(; $reserved:ident)?) => {{
                let argument = $type { $($field: $value,)* ..Default::default() };
                // SAFETY: the ABI's structs hold only integers, with no padding.
                let bytes: [u8; size_of::<$type>()] = unsafe { std::mem::transmute(argument) };
                let mut call = Call {
                    name: stringify!($command),
                    request: $command,
                    file: $file.as_fd(),
                    bytes: bytes.into(),
                    out_fd: None $(.or(Some(offset_of!($type, $out_fd))))?,
                    reserved: vec![
                        offset_of!(peermem_header, reserved) $(, offset_of!($type, $reserved))?
                    ],
                };
                call.resize(bytes.len());
                call
            }};
        }
        let (control, page, address) = (&self.control, PAGE as u64, self.foreign.map.address(0));
        let bar = peermem_bar {
            device: 3,
            index: pci::MEMORY_BAR,
            ..Default::default()
        };
        let spare = pci::bar_at(device::SPARE, 0).to_raw();
        let card = pci::bar_at(CARD, 0).to_raw();
        let ranges = self.ranges.as_ptr() as u64;
        let ram = |source| {
            call!(
                control,
                PEERMEM_CREATE_RAM,
                peermem_create_ram {
                    length: 4 * page,
                    source: source
                },
                out_fd; reserved
            )
        };
        let export_address = |file: BorrowedFd<'a>| Call {
            file,
            ..call!(
                control,
                PEERMEM_EXPORT_ADDRESS,
                peermem_export_address {
                    address: address,
                    length: page
                },
                out_fd
            )
        };
        let mut calls = vec![
            call!(control, PEERMEM_GET_MODULE, peermem_get_module {}),
            call!(control, PEERMEM_CREATE_BAR,
                peermem_create_bar { bar: bar, ranges: ranges, range_count: 2 }, out_fd; reserved),
            call!(
                control,
                PEERMEM_CREATE_PHYSICAL,
                peermem_create_physical {
                    address: self.physical,
                    length: page
                },
                out_fd
            ),
            ram(PEERMEM_SOURCE_HOST),
            call!(control, PEERMEM_ADOPT,
                peermem_adopt { address: address, length: 2 * page }, out_fd; reserved),
            call!(
                control,
                PEERMEM_QUERY,
                peermem_query {
                    address: address,
                    length: page
                }
            ),
            call!(control, PEERMEM_NEXT_REGION, peermem_info {}),
            call!(
                control,
                PEERMEM_NEXT_EVENT,
                peermem_event {
                    log: PEERMEM_LOG_REVOCATIONS
                }
            ),
            call!(
                control,
                PEERMEM_REVOKE_ID,
                peermem_revoke {
                    id: self.doomed.id()
                }
            ),
            call!(
                control,
                PEERMEM_UNPUBLISH,
                peermem_unpublish {
                    name: name_field(OLD_NAME)
                }
            ),
            call!(control, PEERMEM_REVOKE_DEVICE, peermem_device { device: spare }; reserved),
            call!(control, PEERMEM_ADMIT_DEVICE, peermem_device { device: spare }; reserved),
            call!(
                control,
                PEERMEM_NEXT_HOLDER,
                peermem_holder {
                    id: self.attached.id()
                }
            ),
            call!(
                self.region,
                PEERMEM_ATTACH,
                peermem_attach {
                    device: card,
                    runs: self.runs.address(0),
                    capacity: 1,
                    address_bits: 48
                }
            ),
            call!(
                self.attached,
                PEERMEM_DETACH,
                peermem_detach { device: card }
            ),
            call!(self.region, PEERMEM_SYNC,
                peermem_sync { length: 1, target: PEERMEM_SYNC_FOR_CPU }; reserved),
            call!(control, PEERMEM_OPEN_VECTOR,
                peermem_open_vector { device: card, count: 1 }, out_fd; reserved),
            call!(
                self.region,
                PEERMEM_DIRECT_IO,
                peermem_direct_io {
                    fd: self.file.as_raw_fd(),
                    direction: PEERMEM_LOAD,
                    length: page
                }
            ),
            call!(self.region, PEERMEM_GET_INFO, peermem_info {}),
            call!(self.doomed, PEERMEM_REVOKE, peermem_revoke {}),
            call!(
                self.region,
                PEERMEM_LEND,
                peermem_lend {
                    rights: PEERMEM_RIGHT_READ
                },
                out_fd
            ),
            call!(self.region, PEERMEM_EXPORT, peermem_export {}, out_fd; reserved),
            export_address(control.as_fd()),
            export_address(self.region.as_fd()),
            call!(self.unnamed, PEERMEM_PUBLISH,
                peermem_publish { name: name_field(NEW_NAME) }; reserved),
        ];
        calls.extend(has(Means::Cma).then(|| ram(PEERMEM_SOURCE_CMA)));
        calls
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // The check after each test reports a failure.
        for region in self.control.regions().unwrap_or_default() {
            let _ = region.name.map(|name| self.control.unpublish(&name));
        }
        for restricted in self.control.restricted().unwrap_or_default() {
            let _ = self.control.admit_device(restricted.device);
        }
    }
}

/// The number of descriptors that this process has open.
pub fn open_descriptors() -> Result<usize> {
    Ok(std::fs::read_dir("/proc/self/fd")?.count())
}

/// A host region of one page, without the mapping of the status page that a `Region` has.
pub fn bare_region(control: &Control) -> Result<OwnedFd> {
    let argument = peermem_create_ram {
        length: PAGE as u64,
        source: PEERMEM_SOURCE_HOST,
        ..Default::default()
    };
    let reply = call(control, PEERMEM_CREATE_RAM, argument, "create a region")?;
    // SAFETY: the call has just made the descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(reply.out_fd) })
}

fn forced() -> peermem_header {
    peermem_header {
        flags: PEERMEM_REVOKE_FORCE,
        ..Default::default()
    }
}

fn force(file: impl AsFd, command: u32, id: u64) -> peermem::Result<Option<Refusal>> {
    let header = forced();
    call(file, command, peermem_revoke { header, id }, "revoke").map(|it| refusal_in(it.header))
}

/// This and the next two return what the header says is left.
pub fn force_revoke(handle: impl AsFd) -> peermem::Result<Option<Refusal>> {
    force(handle, PEERMEM_REVOKE, 0)
}

pub fn force_revoke_id(control: &Control, id: u64) -> peermem::Result<Option<Refusal>> {
    force(control, PEERMEM_REVOKE_ID, id)
}

pub fn force_unpublish(control: &Control, name: &str) -> peermem::Result<Option<Refusal>> {
    let (header, name) = (forced(), name_field(name));
    let argument = peermem_unpublish { header, name };
    call(control, PEERMEM_UNPUBLISH, argument, "remove").map(|it| refusal_in(it.header))
}
