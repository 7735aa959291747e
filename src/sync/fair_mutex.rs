//! An async mutex that serves its waiters in order of arrival, so that a steady stream of commits
//! or of maintenance cannot starve anyone.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use super::{Permit, Semaphore, unpoisoned};

/// The value moves into the guard and back, which needs no `unsafe` code.
pub(crate) struct FairMutex<T> {
    turn: Arc<Semaphore>,
    value: Mutex<T>,
}

pub(crate) struct FairGuard<'a, T: Default> {
    mutex: &'a FairMutex<T>,
    value: T,
    _turn: Permit,
}

impl<T: Default> FairMutex<T> {
    pub fn new(value: T) -> Self {
        Self { turn: Semaphore::new(1), value: Mutex::new(value) }
    }

    pub async fn lock(&self) -> FairGuard<'_, T> {
        self.guard(self.turn.acquire(1).await)
    }

    /// Fails if the mutex is held or awaited.
    pub fn try_lock(&self) -> Option<FairGuard<'_, T>> {
        self.turn.try_acquire(1).map(|turn| self.guard(turn))
    }

    pub fn has_waiters(&self) -> bool {
        self.turn.has_waiters()
    }

    fn guard(&self, turn: Permit) -> FairGuard<'_, T> {
        let value = std::mem::take(&mut *unpoisoned(self.value.lock()));
        FairGuard { mutex: self, value, _turn: turn }
    }
}

impl<T: Default> Default for FairMutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Default> Deref for FairGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Default> DerefMut for FairGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Default> Drop for FairGuard<'_, T> {
    fn drop(&mut self) {
        // The permit is a field, so the next holder's turn comes only after this.
        std::mem::swap(&mut *unpoisoned(self.mutex.value.lock()), &mut self.value);
    }
}

#[cfg(all(test, not(uringlog_loom)))]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_newcomer_cannot_overtake_a_waiter_and_each_holder_sees_the_last_ones_changes() {
        let mutex = FairMutex::new(vec!["first"]);
        let mut held = mutex.try_lock().unwrap();
        let mut waiter = Box::pin(mutex.lock());
        assert!(waiter.as_mut().now_or_never().is_none() && mutex.has_waiters());
        held.push("second");
        drop(held);
        assert!(mutex.try_lock().is_none() && mutex.lock().now_or_never().is_none());
        assert_eq!(*waiter.now_or_never().unwrap(), ["first", "second"]);
        assert!(mutex.try_lock().is_some());
    }
}
