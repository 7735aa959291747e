//! What keeps a journal file from being reused.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Who needs one file.
#[derive(Default)]
pub(crate) struct FileUse {
    pins: AtomicUsize,
    /// Those of `pins` that no checkpoint is about to release.
    stuck_pins: AtomicUsize,
    /// A write to the file has failed, or the file has been removed from outside.
    is_faulty: AtomicBool,
}

impl FileUse {
    pub(super) fn is_faulty(&self) -> bool {
        self.is_faulty.load(Ordering::Acquire)
    }

    pub(super) fn set_faulty(&self) {
        self.is_faulty.store(true, Ordering::Release);
    }

    pub(super) fn is_free(&self) -> bool {
        self.pins.load(Ordering::Acquire) == 0
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.stuck_pins.load(Ordering::Acquire) > 0
    }
}

/// The files that one holder needs. Dropping them releases nothing, since a file may hold the only
/// copy of acknowledged records.
#[derive(Default)]
pub(crate) struct Pins {
    files: Vec<Arc<FileUse>>,
    is_stuck: bool,
}

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn add(&mut self, file: &Arc<FileUse>) {
        debug_assert!(!self.is_stuck);
        if !self.files.last().is_some_and(|last| Arc::ptr_eq(last, file)) {
            file.pins.fetch_add(1, Ordering::AcqRel);
            self.files.push(Arc::clone(file));
        }
    }

    /// Takes over the pins of `other`.
    pub fn merge(&mut self, mut other: Self) {
        debug_assert!(other.is_empty() || !(self.is_stuck || other.is_stuck));
        self.files.append(&mut other.files);
    }

    pub(super) fn set_stuck(&mut self) {
        if !std::mem::replace(&mut self.is_stuck, true) {
            self.files.iter().for_each(|it| _ = it.stuck_pins.fetch_add(1, Ordering::AcqRel));
        }
    }

    /// Says whether that has freed a file, or a stuck file.
    pub(super) fn release(self) -> bool {
        self.files.iter().fold(self.is_stuck, |has_freed, file| {
            file.stuck_pins.fetch_sub(self.is_stuck.into(), Ordering::AcqRel);
            (file.pins.fetch_sub(1, Ordering::AcqRel) == 1) | has_freed
        })
    }
}
