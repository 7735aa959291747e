//! The kinds of file system that need other treatment than a local disk's.

use std::os::fd::AsFd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileSystem {
    /// tmpfs or ramfs.
    Memory,
    Overlay,
    /// FUSE, SMB or 9P, which may number a file anew once the kernel has forgotten it.
    Renumbering,
    Other,
}

impl FileSystem {
    pub fn of(file: impl AsFd) -> Self {
        // The numbers are from `linux/magic.h`.
        match rustix::fs::fstatfs(file).map(|info| info.f_type as u32) {
            Ok(0x0102_1994 | 0x8584_58f6) => Self::Memory,
            Ok(0x794c_7630) => Self::Overlay,
            Ok(0x6573_5546 | 0xff53_4d42 | 0xfe53_4d42 | 0x0102_1997) => Self::Renumbering,
            _ => Self::Other,
        }
    }

    /// Whether a file that is not open keeps its `Identity`. An overlay changes it on the first write.
    pub fn keeps_identities(self) -> bool {
        matches!(self, Self::Memory | Self::Other)
    }
}
