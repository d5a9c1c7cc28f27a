// SPDX-License-Identifier: GPL-2.0

//! References to this module.

use super::shim;
use kernel::{bindings, prelude::*};

pub(super) const fn this_module() -> *mut bindings::module {
    kernel::module::this_module::<crate::LocalModule>().as_ptr()
}

/// Makes `rmmod` fail with "in use" while it exists.
///
/// It must be dropped where something else keeps the module's code in place: under an open file,
/// or in a callback that unregistering waits for.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    /// Fails once the module is being unloaded.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: No requirements.
        if unsafe { shim::shim_module_get() } {
            Ok(Self(()))
        } else {
            Err(ENODEV)
        }
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: `new` took this reference.
        unsafe { shim::shim_module_put() };
    }
}
