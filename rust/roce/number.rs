// SPDX-License-Identifier: GPL-2.0

//! The numbers that name packets, queue pairs, partitions and packet sizes.

/// The bits of a PSN, a QPN or an MSN.
pub(crate) const MASK_24: u32 = 0xff_ffff;

/// A packet sequence number: 24 bits that wrap.
///
/// PSNs have no order, only a distance from one to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    /// Half of the PSN space: the most packets that can be unacknowledged.
    pub const HALF: u32 = 1 << 23;

    /// Takes the low 24 bits of `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & MASK_24)
    }

    /// Returns the number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// Returns the PSN that comes `packets` later.
    #[inline]
    pub const fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    /// Returns the PSN that came `packets` earlier.
    #[inline]
    pub const fn minus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_sub(packets))
    }

    /// Counts the packets from `earlier` forwards to this one.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK_24
    }
}

/// A queue pair number: 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qpn(pub(crate) u32);

impl Qpn {
    /// Each port's QP for management datagrams.
    pub const GSI: Self = Self(1);

    /// The destination of every multicast datagram.
    pub const MULTICAST: Self = Self(MASK_24);

    /// Accepts a value that fits in 24 bits.
    #[inline]
    pub const fn new(value: u32) -> Option<Self> {
        if value <= MASK_24 {
            Some(Self(value))
        } else {
            None
        }
    }

    /// Returns the number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// A partition key: a bit for full membership, and 15 that name the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pkey(pub u16);

impl Pkey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// Tells whether both keys name one valid partition, and either is a full member.
    #[inline]
    pub const fn matches(self, other: Self) -> bool {
        const FULL: u16 = 0x8000;

        let partition = self.0 & !FULL;
        partition != 0 && partition == other.0 & !FULL && (self.0 | other.0) & FULL != 0
    }
}

/// A path MTU: the most payload in one packet. `as u8` gives `enum ib_mtu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512 = 2,
    /// 1024 bytes.
    B1024 = 3,
    /// 2048 bytes.
    B2048 = 4,
    /// 4096 bytes.
    B4096 = 5,
}

impl Mtu {
    /// The largest MTU.
    pub const MAX: Self = Self::B4096;

    /// Decodes `enum ib_mtu`.
    #[inline]
    pub const fn from_code(code: u32) -> Option<Self> {
        match code {
            1 => Some(Self::B256),
            2 => Some(Self::B512),
            3 => Some(Self::B1024),
            4 => Some(Self::B2048),
            5 => Some(Self::B4096),
            _ => None,
        }
    }

    /// Returns the MTU of exactly that size, if there is one.
    #[inline]
    pub(crate) const fn from_bytes(bytes: usize) -> Option<Self> {
        if bytes.is_power_of_two() {
            Self::from_code(bytes.trailing_zeros().wrapping_sub(7))
        } else {
            None
        }
    }

    /// Returns the size in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        1 << self.shift()
    }

    /// Counts the packets that carry `length` bytes. No bytes still take one packet.
    #[inline]
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.shift()).wrapping_add(1)
    }

    /// Returns the bytes in that many full packets, or `u32::MAX` if there are more.
    #[inline]
    pub const fn span(self, packets: u32) -> u32 {
        match (packets as u64) << self.shift() {
            bytes if bytes > u32::MAX as u64 => u32::MAX,
            bytes => bytes as u32,
        }
    }

    /// Returns how many full packets lie before byte `offset`, and the bytes left over.
    #[inline]
    pub const fn divide(self, offset: u32) -> (u32, u32) {
        (
            offset >> self.shift(),
            offset & self.bytes().wrapping_sub(1),
        )
    }

    /// Returns the size's base-two logarithm.
    #[inline]
    const fn shift(self) -> u32 {
        (self as u32).wrapping_add(7)
    }
}
