// SPDX-License-Identifier: MIT OR Apache-2.0

//! A refusal as the module reports it: a cause and two numbers.

use std::fmt;

use crate::{Cause, abi};

/// A cause and the two numbers that go with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Why the module refused.
    pub cause: Cause,
    /// The first number, usually what was asked for.
    pub asked: u64,
    /// The second number, usually the limit that was hit.
    pub limit: u64,
}

impl Refusal {
    /// A refusal with these numbers.
    pub fn new(cause: Cause, asked: u64, limit: u64) -> Self {
        Self {
            cause,
            asked,
            limit,
        }
    }

    #[doc(hidden)]
    pub fn from_raw(code: u32, asked: u64, limit: u64) -> Option<Self> {
        (code != abi::PEERMEM_REFUSAL_NONE).then(|| Self::new(Cause::from_raw(code), asked, limit))
    }

    #[doc(hidden)]
    pub fn from_header(header: &abi::peermem_header) -> Option<Self> {
        Self::from_raw(header.out_refusal, header.out_asked, header.out_limit)
    }

    /// What went wrong, with the numbers.
    pub fn describe(&self) -> String {
        self.cause.describe(self.asked, self.limit)
    }

    /// What to do about it, where there is something to do.
    pub fn remedy(&self) -> Option<&'static str> {
        self.cause.remedy(self.asked, self.limit)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())?;
        self.remedy()
            .map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The header's comment on each refusal starts with its errno.
    #[test]
    fn every_refusal_in_the_header_has_its_name_errno_and_a_sentence() {
        let header = include_str!("../peermem.h");
        let lines: Vec<_> = header.lines().map(str::trim).collect();
        let mut sentences = std::collections::HashSet::new();
        for pair in lines.windows(2) {
            let Some(entry) = pair[1].strip_prefix("PEERMEM_REFUSAL_") else {
                continue;
            };
            let (name, code) = entry.trim_end_matches(',').split_once(" = ").unwrap();
            let Some(refusal) = Refusal::from_raw(code.parse().unwrap(), 3, 1) else {
                continue;
            };
            assert_eq!(refusal.cause.name(), name.to_lowercase().replace('_', "-"));
            let errno = nix::errno::Errno::from_raw(refusal.cause.errno());
            assert!(pair[0].starts_with(&format!("/* {errno:?}")), "{name}");
            assert!(sentences.insert(refusal.describe()), "{name}");
        }
        assert!(sentences.len() >= abi::PEERMEM_REFUSAL_NOT_FOUND as usize);
    }

    #[test]
    fn only_a_kernel_that_can_have_cma_is_told_to_boot_with_it() {
        let says = |lacks: u32| Refusal::new(Cause::NoCma, lacks.into(), 0).to_string();
        assert!(says(0).contains("cma="));
        let without = says(abi::PEERMEM_LACKS_CMA);
        assert!(without.contains("CONFIG_DMA_CMA") && !without.contains("cma="));
    }

    #[test]
    fn a_sentence_gives_the_numbers_and_the_remedy() {
        assert_eq!(
            Refusal::new(Cause::PastBar, (256 << 20) + 4096, 256 << 20).to_string(),
            "the range ends at 262148 KiB and the BAR holds 256 MiB; \
             `peermem devices` lists the usable BARs"
        );
    }
}
