//! Which errors pass, so that their operation is tried again.

use std::io;
use std::time::Duration;

use crate::io::Op;

/// How many times in a row the ring is given an operation again, and then a blocking call.
pub(super) const RETRIES: u8 = 3;

pub(super) fn is_only_sync(op: &Op) -> bool {
    matches!(op, Op::SyncData { .. } | Op::SyncDir { .. })
}

/// Repeats a blocking call that is interrupted, and a few times one whose error `is_passing`.
pub(super) fn blocking<T>(
    is_passing: impl Fn(&io::Error) -> bool,
    mut call: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let mut retries = 0;
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if retries < RETRIES && is_passing(&error) => {
                std::thread::sleep(Duration::from_millis(1 << retries));
                retries += 1;
            }
            result => return result,
        }
    }
}

/// Whether `error` says that an operation was put off, and nothing about the disk.
///
/// The ring cancels an operation, unstarted, when it cannot make a thread for it. But a sync always
/// runs where it may block, so its `EAGAIN` is the file system's answer, and a second sync could hide
/// the loss. A durable write is safe to repeat, since it writes its bytes again.
pub(super) fn is_passing(is_only_sync: bool, error: &io::Error, is_from_ring: bool) -> bool {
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
        let passing = |op: &Op, is_from_ring| {
            let codes = [libc::EAGAIN, libc::ECANCELED, libc::EIO, libc::ENOSPC].into_iter();
            Vec::from_iter(codes.filter(|&code| {
                is_passing(is_only_sync(op), &io::Error::from_raw_os_error(code), is_from_ring)
            }))
        };
        let sync = Op::SyncData { file };
        assert_eq!(passing(&sync, true), [libc::ECANCELED]);
        assert_eq!(passing(&sync, false), [0; 0]);
        assert_eq!(passing(&write, true), [libc::EAGAIN, libc::ECANCELED]);
    }
}
