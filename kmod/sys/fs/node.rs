// SPDX-License-Identifier: GPL-2.0

//! Character device nodes that come and go, each with its own owner and mode.

use super::{
    file::{FileOperations, Table},
    numbers::{Numbers, MINORS},
};
use crate::{
    allocation::charged,
    sys::{
        compat::DevnodeArgument,
        module::{this_module, ModuleRef},
        shim,
        task::{Group, User},
    },
};
use core::{
    marker::PhantomData,
    ptr::{self, NonNull},
};
use kernel::{
    bindings,
    error::{from_err_ptr, from_result, to_result},
    fs::file::{flags, LocalFile},
    prelude::*,
    types::{ForeignOwnable, Opaque},
};

const NAME: &CStr = c"peermem";

pub(crate) trait Open: FileOperations {
    /// Any node with this minor gets here, also one made by `mknod`.
    fn open(minor: u32, readable: bool, writable: bool) -> Result<Self>;
}

struct Opener<T>(PhantomData<T>);

impl<T: Open> Opener<T> {
    const TABLE: &'static bindings::file_operations = &bindings::file_operations {
        open: Some(Self::open),
        ..Table::<T>::ANONYMOUS
    };

    /// # Safety
    ///
    /// Called by the VFS, for a new file that has `Self::TABLE`.
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: Both are valid during the call, and the file is not shared yet.
        let (minor, flags) = unsafe {
            (
                shim::shim_inode_minor(inode),
                LocalFile::from_raw_file(file).flags(),
            )
        };
        let (readable, writable) = match flags & flags::O_ACCMODE {
            flags::O_RDONLY => (true, false),
            flags::O_WRONLY => (false, true),
            flags::O_RDWR => (true, true),
            _ => (false, false),
        };
        from_result(|| {
            let data = KBox::new(T::open(minor, readable, writable)?, charged())?;
            // SAFETY: Nobody else can reach the file yet, and from here it holds a `T`.
            unsafe {
                (*file).private_data = data.into_foreign();
                Table::<T>::redirect_mapping(file);
            }
            Ok(0)
        })
    }
}

/// Sends the opening of any of our minors to one table of operations.
///
/// # Invariants
///
/// The pointer came from `cdev_alloc`.
struct CharDevice(NonNull<bindings::cdev>);

impl CharDevice {
    fn new(numbers: &Numbers, table: &'static bindings::file_operations) -> Result<Self> {
        // SAFETY: No requirements.
        let this = Self(NonNull::new(unsafe { bindings::cdev_alloc() }).ok_or(ENOMEM)?);
        let raw = this.0.as_ptr();
        // SAFETY: Nobody else sees it before it is added, and the table is static.
        unsafe {
            (*raw).owner = this_module();
            (*raw).ops = table;
            to_result(bindings::cdev_add(raw, numbers.device(0), MINORS))?;
        }
        Ok(this)
    }
}

impl Drop for CharDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant. If it was never added, this only gives up the reference.
        unsafe { bindings::cdev_del(self.0.as_ptr()) };
    }
}

/// A major number and a device class. Every [`DeviceNode`] holds the module, and so goes first.
///
/// # Invariants
///
/// `class` came from `class_create`.
pub(crate) struct DeviceNodes {
    class: NonNull<bindings::class>,
    numbers: &'static Numbers,
    _device: CharDevice,
}

// SAFETY: The driver core does its own locking.
unsafe impl Send for DeviceNodes {}
// SAFETY: As above.
unsafe impl Sync for DeviceNodes {}

impl DeviceNodes {
    pub(crate) fn new<T: Open>() -> Result<Self> {
        let numbers = Numbers::get()?;
        let device = CharDevice::new(numbers, Opener::<T>::TABLE)?;
        // SAFETY: The name is static.
        let class = from_err_ptr(unsafe { shim::shim_class_create(NAME.as_char_ptr()) })?;
        Ok(Self {
            class: NonNull::new(class).ok_or(ENOMEM)?,
            numbers,
            _device: device,
        })
    }

    /// Every minor once, starting with the one that has been unused for longest.
    pub(crate) fn fresh_minors(&self) -> impl Iterator<Item = u32> + '_ {
        (0..MINORS).map(|_| self.numbers.next_minor())
    }

    /// Makes `/dev/peermem-NAME`. It has its owner and mode from the start, with or without udev.
    pub(crate) fn add(&self, name: &CStr, minor: u32, access: Access) -> Result<DeviceNode> {
        let module = ModuleRef::new()?;
        let device = NodeDevice {
            raw: Opaque::zeroed(),
            access,
        };
        let raw: *mut bindings::device = KBox::into_raw(KBox::new(device, charged())?).cast();
        // SAFETY: `raw` is a zeroed device that only we can reach. From `device_initialize` on its
        // reference count owns the box, and `put_device` is the way to give it up.
        unsafe {
            bindings::device_initialize(raw);
            (*raw).class = self.class.as_ptr();
            (*raw).type_ = NodeDevice::TYPE;
            (*raw).devt = self.numbers.device(minor);
            let format = c"peermem-%s".as_char_ptr();
            to_result(bindings::dev_set_name(raw, format, name.as_char_ptr()))
                .and_then(|()| to_result(bindings::device_add(raw)))
                .inspect_err(|_| bindings::put_device(raw))?;
        }
        Ok(DeviceNode {
            raw,
            _module: module,
        })
    }
}

impl Drop for DeviceNodes {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::class_destroy(self.class.as_ptr()) };
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) owner: User,
    pub(crate) group: Group,
    pub(crate) mode: u16,
}

#[repr(C)]
struct NodeDevice {
    raw: Opaque<bindings::device>,
    access: Access,
}

impl NodeDevice {
    const TYPE: &'static bindings::device_type = &bindings::device_type {
        devnode: Some(Self::devnode),
        release: Some(Self::release),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `raw` starts a `NodeDevice`, and the other pointers are null or writable.
    unsafe extern "C" fn devnode(
        raw: DevnodeArgument,
        mode: *mut bindings::umode_t,
        uid: *mut bindings::kuid_t,
        gid: *mut bindings::kgid_t,
    ) -> *mut c_char {
        // SAFETY: By the caller's promise.
        let (access, mode, uid, gid) = unsafe {
            (
                (*raw.cast::<Self>()).access,
                mode.as_mut(),
                uid.as_mut(),
                gid.as_mut(),
            )
        };
        if let Some(mode) = mode {
            *mode = access.mode;
        }
        if let (Some(uid), Some(gid)) = (uid, gid) {
            uid.val = access.owner.0;
            gid.val = access.group.0;
        }
        ptr::null_mut()
    }

    /// # Safety
    ///
    /// `raw` starts a boxed `NodeDevice` whose last reference is gone.
    unsafe extern "C" fn release(raw: *mut bindings::device) {
        // SAFETY: By the caller's promise.
        drop(unsafe { KBox::from_raw(raw.cast::<Self>()) });
    }
}

/// Removes its node when dropped.
///
/// # Invariants
///
/// `raw` is an added device, on which this holds a reference.
pub(crate) struct DeviceNode {
    raw: *mut bindings::device,
    _module: ModuleRef,
}

// SAFETY: Any thread may unregister a device.
unsafe impl Send for DeviceNode {}

impl Drop for DeviceNode {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::device_unregister(self.raw) };
    }
}
