// SPDX-License-Identifier: MIT OR Apache-2.0

//! Telling the host what happens.

use peermem_harness::protocol::message::{Event, send};
use std::fs::File;
use std::sync::{Arc, Mutex};

/// The sending side of the port to the host.
#[derive(Clone)]
pub struct Host(Arc<Mutex<File>>);

impl Host {
    pub fn new(port: File) -> Self {
        Self(Arc::new(Mutex::new(port)))
    }

    pub fn tell(&self, event: &Event) {
        send(&*self.0.lock().unwrap(), event).expect("the host outlives its guest");
    }
}
