// SPDX-License-Identifier: GPL-2.0

//! A file that reads like an eventfd, and can also hang up.

use super::file::{NewFile, WaitQueue};
use crate::{allocation::charged, sys::module::this_module};
use core::marker::PhantomData;
use kernel::{
    bindings,
    error::from_result,
    fs::file::{flags, LocalFile},
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        Arc,
    },
    types::ForeignOwnable,
    uaccess::UserSlice,
};

#[pin_data]
pub(crate) struct Counter {
    count: Atomic<u64>,
    has_hung_up: Atomic<bool>,
    #[pin]
    readers: WaitQueue,
}

impl Counter {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let counter = pin_init!(Self {
            count: Atomic::new(0),
            has_hung_up: Atomic::new(false),
            readers <- WaitQueue::new(),
        });
        Arc::pin_init(counter, charged())
    }

    /// An interrupt's handler may call it.
    pub(crate) fn bump(&self) {
        self.count.fetch_add(1, Full);
        self.readers.wake_all();
    }

    /// What was counted and not read is lost, since it tells of work that is gone.
    pub(crate) fn hang_up(&self) {
        self.has_hung_up.store(true, Release);
        self.readers.wake_all();
    }

    fn events(&self) -> u32 {
        match (self.has_hung_up.load(Acquire), self.count.load(Relaxed)) {
            (true, _) => bindings::POLLIN | bindings::POLLHUP,
            (false, 0) => 0,
            (false, _) => bindings::POLLIN,
        }
    }

    fn take(&self, may_wait: bool) -> Result<u64> {
        while !self.has_hung_up.load(Acquire) {
            match self.count.xchg(0, Full) {
                0 if may_wait => self.readers.wait_until(|| self.events() != 0)?,
                0 => return Err(EAGAIN),
                count => return Ok(count),
            }
        }
        Err(EKEYREVOKED)
    }
}

/// The file drops `data` when it is released.
pub(crate) fn open<T: AsRef<Counter> + Send + Sync + 'static>(data: T) -> Result<NewFile> {
    // SAFETY: The table expects a `T`.
    unsafe { NewFile::anonymous(&Callbacks::<T>::TABLE, data, bindings::O_RDONLY) }
}

/// Each may be called only by the VFS, on a file whose private data is a `KBox<T>`.
struct Callbacks<T>(PhantomData<T>);

impl<T: AsRef<Counter> + 'static> Callbacks<T> {
    const TABLE: bindings::file_operations = bindings::file_operations {
        owner: this_module(),
        release: Some(Self::release),
        read: Some(Self::read),
        poll: Some(Self::poll),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// See [`Callbacks`]; the file stays open for `'a`.
    unsafe fn counter<'a>(file: *mut bindings::file) -> &'a Counter {
        // SAFETY: By the caller's promise.
        unsafe { <KBox<T> as ForeignOwnable>::borrow((*file).private_data) }.as_ref()
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn release(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: This is the last use of the private data.
        drop(unsafe { KBox::<T>::from_foreign((*file).private_data) });
        0
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn read(
        file: *mut bindings::file,
        buffer: *mut c_char,
        length: usize,
        _: *mut i64,
    ) -> isize {
        // SAFETY: The VFS holds the file.
        let (counter, file) = unsafe { (Self::counter(file), LocalFile::from_raw_file(file)) };
        from_result(|| {
            if length < size_of::<u64>() {
                return Err(EINVAL);
            }
            let count = counter.take(file.flags() & flags::O_NONBLOCK == 0)?;
            let mut out = UserSlice::new(UserPtr::from_addr(buffer as usize), length).writer();
            out.write(&count).inspect_err(|_| {
                counter.count.fetch_add(count, Full);
                counter.readers.wake_all();
            })?;
            Ok(size_of_val(&count) as isize)
        })
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn poll(
        file: *mut bindings::file,
        table: *mut bindings::poll_table_struct,
    ) -> bindings::__poll_t {
        // SAFETY: The VFS holds the file, and that its counter.
        unsafe {
            let counter = Self::counter(file);
            counter.readers.enlist(file, table);
            counter.events()
        }
    }
}
