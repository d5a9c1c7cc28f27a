// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names of published regions.

use std::path::PathBuf;

use crate::error::{During, Failure};
use crate::{Cause, Result, abi};

const SIZE: usize = abi::PEERMEM_NAME_SIZE as usize;

/// The device node of the region published as `name`. Fails if no region could have that name.
pub fn node_path(name: &str) -> Result<PathBuf> {
    encode(name).during(|| format!("use the name {name:?}"))?;
    Ok(format!("/dev/peermem-{name}").into())
}

pub(crate) fn encode(name: &str) -> Result<[u8; SIZE], Failure> {
    let allowed = |offset, byte: u8| {
        offset < SIZE - 1 && (byte.is_ascii_alphanumeric() || offset > 0 && b"_.-".contains(&byte))
    };
    let bad = name
        .bytes()
        .enumerate()
        .position(|(offset, byte)| !allowed(offset, byte));
    if let Some(offset) = bad.or(name.is_empty().then_some(0)) {
        return Err(Failure::refused(Cause::BadName, offset as u64, 0));
    }
    let mut encoded = [0; SIZE];
    encoded[..name.len()].copy_from_slice(name.as_bytes());
    Ok(encoded)
}

/// The text before the first NUL, with all but printable ASCII escaped.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    text.escape_ascii().to_string()
}

pub(crate) fn decode(name: &[u8]) -> Option<String> {
    Some(printable(name)).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_name_is_refused_at_its_first_bad_byte() {
        let long = "x".repeat(64);
        for (name, offset) in [
            ("", 0),
            ("..", 0),
            ("a/../b", 1),
            ("a\0", 1),
            ("ab\x1b", 2),
            (&long, 63),
        ] {
            let error = node_path(name).unwrap_err();
            assert_eq!(error.refusal().unwrap().asked, offset, "{error}");
            assert!(!error.to_string().contains(char::is_control));
        }
        assert!(node_path(&long[1..]).is_ok());
        assert_eq!(
            node_path("0a_b.c-D").unwrap().as_os_str(),
            "/dev/peermem-0a_b.c-D"
        );
    }
}
