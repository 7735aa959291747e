//! Which errors pass, so that their operation is tried again.

use std::io;

use crate::io::Op;

/// How many times in a row the ring is given an operation again, and then a blocking call.
pub(super) const RETRIES: u8 = 3;

/// Whether `error` says that `op` was put off, and nothing about the disk.
///
/// The ring cancels an operation, unstarted, when it cannot make a thread for it. But a sync always
/// runs where it may block, so its `EAGAIN` is the file system's answer, and a second sync could hide
/// the loss. A durable write is safe to repeat, since it writes its bytes again.
pub(super) fn is_passing(op: &Op, error: &io::Error, is_from_ring: bool) -> bool {
    let is_only_sync = matches!(op, Op::SyncData { .. } | Op::SyncDir { .. });
    match error.raw_os_error() {
        Some(libc::ECANCELED) => is_from_ring || !is_only_sync,
        Some(libc::EAGAIN) => !is_only_sync,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::io::File;

    #[test]
    fn a_sync_is_repeated_only_if_it_never_ran() {
        let file = File::new((), Path::new("segment"));
        let buffer = vec![0].into();
        let write =
            Op::Write { file: file.clone(), position: 0, buffer, range: 0..1, durable: true };
        let passing =
            |op: &Op, is_from_ring| {
                let codes = [libc::EAGAIN, libc::ECANCELED, libc::EIO, libc::ENOSPC].into_iter();
                Vec::from_iter(codes.filter(|&code| {
                    is_passing(op, &io::Error::from_raw_os_error(code), is_from_ring)
                }))
            };
        let sync = Op::SyncData { file };
        assert_eq!(passing(&sync, true), [libc::ECANCELED]);
        assert_eq!(passing(&sync, false), [0; 0]);
        assert_eq!(passing(&write, true), [libc::EAGAIN, libc::ECANCELED]);
    }
}
