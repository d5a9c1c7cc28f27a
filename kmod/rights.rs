// SPDX-License-Identifier: GPL-2.0

//! What a region, a handle or a mapping allows.

use crate::{
    refusal::{self, Outcome},
    uapi,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rights(u32);

impl Rights {
    pub(crate) const READ: Self = Self(uapi::PEERMEM_RIGHT_READ);
    pub(crate) const WRITE: Self = Self(uapi::PEERMEM_RIGHT_WRITE);
    pub(crate) const REVOKE: Self = Self(uapi::PEERMEM_RIGHT_REVOKE);
    pub(crate) const PIN: Self = Self(uapi::PEERMEM_RIGHT_PIN);
    const ALL: Self = Self::READ
        .with(Self::WRITE)
        .with(Self::REVOKE)
        .with(Self::PIN);

    pub(crate) fn from_bits(bits: u32) -> Outcome<Self> {
        if !Self::ALL.allows(Self(bits)) {
            return Err(refusal::UNKNOWN_FLAGS.of(bits).against(Self::ALL.0));
        }
        Ok(Self(bits))
    }

    /// Reading, and writing if `writable`.
    pub(crate) fn access(writable: bool) -> Self {
        if writable {
            Self::READ.with(Self::WRITE)
        } else {
            Self::READ
        }
    }

    pub(crate) fn bits(self) -> u32 {
        self.0
    }

    pub(crate) const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whoever may revoke may also pin.
    pub(crate) fn allows(self, needed: Self) -> bool {
        let implied = if self.0 & Self::REVOKE.0 != 0 {
            Self::PIN.0
        } else {
            0
        };
        needed.0 & !(self.0 | implied) == 0
    }

    pub(crate) fn require(self, needed: Self) -> Outcome {
        if !self.allows(needed) {
            return Err(refusal::NO_RIGHT.of(needed.0).against(self.0));
        }
        Ok(())
    }
}
