//! A driver whose operations take simulated time, and so complete in any order.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::inode::InodeId;
use super::machine::Handle;
use super::{Fault, SimHost};
use crate::io::{Completion, Driver, File, Op};
use crate::sync::Doorbell;

pub(crate) struct SimDriver {
    host: Arc<SimHost>,
    /// By when they complete.
    in_flight: BTreeMap<(Duration, usize), InFlight>,
    wakeup: Rc<Wakeup>,
    _lock: Option<File>,
}

struct InFlight {
    op: Op,
    submitted_at: u64,
    fault: Option<Fault>,
}

/// When a real shard's wait would end. Stepping it no sooner exposes lost wake-ups.
pub(crate) struct Wakeup {
    doorbell: Arc<Doorbell>,
    at: Cell<Option<Duration>>,
}

impl Wakeup {
    pub fn at(&self) -> Option<Duration> {
        if self.doorbell.is_rung() { Some(Duration::ZERO) } else { self.at.get() }
    }
}

impl SimDriver {
    pub fn new(host: &Arc<SimHost>) -> (Self, Rc<Wakeup>) {
        let doorbell = Arc::new(Doorbell::new(Waker::noop().clone()));
        let wakeup = Rc::new(Wakeup { doorbell, at: Cell::new(None) });
        (
            Self {
                host: Arc::clone(host),
                in_flight: BTreeMap::new(),
                wakeup: Rc::clone(&wakeup),
                _lock: None,
            },
            wakeup,
        )
    }
}

fn written_range(op: &Op) -> Option<(InodeId, Range<u64>)> {
    let Op::Write { file, position, range, .. } = op else { return None };
    Some((file.handle::<Handle>().ok()?.inode, *position..position + range.len() as u64))
}

impl Driver for SimDriver {
    fn submit(&mut self, token: usize, op: Op) {
        if let Op::Hold { lock } = &op {
            self._lock = Some(lock.clone());
        }
        if let Some((inode, range)) = written_range(&op) {
            let mut others = self.in_flight.values().filter_map(|other| written_range(&other.op));
            let overlaps = others.any(|(other, its)| {
                other == inode && its.start < range.end && range.start < its.end
            });
            assert!(!overlaps, "two writes to the same bytes are in flight");
        }
        let machine = &mut *self.host.machine();
        let fault = machine.plan.as_mut().and_then(|plan| plan(&op, &mut machine.rng));
        let latency = match fault {
            Some(Fault::Delay(delay)) => delay,
            _ if machine.rng.u8(..20) == 0 => Duration::from_micros(machine.rng.u64(..20_000)),
            _ => Duration::from_micros(machine.rng.u64(1..300)),
        };
        let submitted_at = machine.changes;
        self.in_flight.insert((machine.now + latency, token), InFlight { op, submitted_at, fault });
    }

    fn turn(&mut self, timeout: Option<Duration>, done: &mut Vec<Completion>) -> io::Result<()> {
        let machine = &mut *self.host.machine();
        while let Some(due) = self.in_flight.first_entry().filter(|due| due.key().0 <= machine.now)
        {
            let ((_, token), InFlight { mut op, submitted_at, fault }) = due.remove_entry();
            let result = machine.execute(&mut op, submitted_at, fault);
            done.push(Completion { token, op, result });
        }
        let next_completion = self.in_flight.keys().next().map(|&(due, _)| due);
        let timeout = timeout.map(|timeout| machine.now.saturating_add(timeout));
        self.wakeup.at.set(next_completion.into_iter().chain(timeout).min());
        Ok(())
    }

    fn doorbell(&self) -> &Arc<Doorbell> {
        &self.wakeup.doorbell
    }
}

impl Drop for SimDriver {
    /// A killed process's operations may or may not have happened.
    fn drop(&mut self) {
        let machine = &mut *self.host.machine();
        for (_, InFlight { mut op, submitted_at, fault }) in std::mem::take(&mut self.in_flight) {
            // A durable write can be caught between its halves.
            if let Op::Write { durable, .. } = &mut op {
                *durable &= machine.rng.bool();
            }
            if machine.rng.bool() && !std::thread::panicking() {
                drop(machine.execute(&mut op, submitted_at, fault));
            }
        }
    }
}
