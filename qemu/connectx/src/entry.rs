// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions that the glue calls; see `seam.h`.

use crate::cable::Cable;
use crate::card::Card;
use crate::controls::{Count, ORDER_REGISTER, Order};
use crate::port::Port;
use crate::record;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

static CARD: Mutex<Option<Card>> = Mutex::new(None);

/// QEMU's lock keeps other threads out. So the card is busy only if its own DMA has come back to
/// it, and such an access does nothing.
fn with_card<T>(action: impl FnOnce(&mut Card) -> T) -> Option<T> {
    CARD.try_lock().ok()?.as_mut().map(action)
}

/// # Safety
///
/// `cable` is negative, or a stream socket that nothing else owns.
#[unsafe(no_mangle)]
unsafe extern "C" fn model_create(lid: u16, cable: i32, is_prompt: bool) {
    // SAFETY: The caller hands the socket over.
    let socket = (cable >= 0).then(|| unsafe { UnixStream::from_raw_fd(cable) });
    let cable = socket.map(|socket| Cable::new(socket).expect("the cable is a socket"));
    *CARD.lock().expect("a panic ends QEMU") = Some(Card::new(Port::new(lid, cable), is_prompt));
}

#[unsafe(no_mangle)]
extern "C" fn model_reset() {
    with_card(|card| card.obey(Order::Reset));
}

#[unsafe(no_mangle)]
extern "C" fn model_work() {
    with_card(Card::work);
}

/// A value has the bytes of the bus from its lowest up. QEMU keeps the first `length` of them.
#[unsafe(no_mangle)]
extern "C" fn model_read(offset: u64, length: u32) -> u64 {
    let read = |card: &mut Card| {
        let mut register = |offset| u64::from(card.read(offset).swap_bytes());
        let first = register(offset & !3) >> (offset % 4 * 8);
        if length == 8 {
            first | (register((offset & !3) + 4) << 32)
        } else {
            first
        }
    };
    with_card(read).unwrap_or(u64::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn model_write(offset: u64, value: u64, length: u32) {
    with_card(|card| card.write(offset, &value.to_le_bytes()[..length as usize]));
}

#[unsafe(no_mangle)]
extern "C" fn model_read_config(offset: u32, length: u32, otherwise: u32) -> u32 {
    let index = offset
        .checked_sub(Count::RefusedDma.register())
        .filter(|_| length == 4);
    index
        .and_then(|index| record::read(index as usize / 4))
        .unwrap_or(otherwise)
}

#[unsafe(no_mangle)]
extern "C" fn model_write_config(offset: u32, value: u32) {
    use Order::*;
    let mut orders = [
        Freeze,
        Thaw,
        Kill,
        Reset,
        HidePaging,
        ShowPaging,
        RefuseKeyChange,
    ]
    .into_iter();
    if let Some(order) = orders.find(|&order| offset == ORDER_REGISTER && order as u32 == value) {
        with_card(|card| card.obey(order));
    }
}
