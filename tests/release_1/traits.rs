//! The traits of each type, checked by the compiler.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use uringlog::{
    Ack, AckLevel, Appended, Assignor, Backend, Batch, CleanupPolicy, Commit, Compression,
    Consumer, ConsumerConfig, Delivery, Engine, EngineConfig, Error, Fallback, FetchedRecord,
    Finding, Group, Header, Inspection, Isolation, Lag, Latencies, Mapping, OpenReport, Operation,
    Partition, Partitioner, Producer, Reader, Record, RecordRef, RecoveryEvent, Result, Routing,
    Seek, Stats, TimestampType, Topic, TopicConfig, WriteMode,
};

/// Each type has the bounds in brackets, and those that every public type has.
macro_rules! implement {
    ([$($bounds:tt)*] $($type:ty),*) => {
        const _: () = {
            const fn check<T: Debug + Send + Sync + Unpin + 'static + $($bounds)*>() {}
            $(check::<$type>();)*
        };
    };
}

/// A value that may cross `catch_unwind`.
trait Plain: Clone + UnwindSafe + RefUnwindSafe {}
impl<T: Clone + UnwindSafe + RefUnwindSafe> Plain for T {}

implement! { [] Consumer, Producer, Reader }
implement! { [Future<Output = Result<Appended>>] Ack }
implement! { [Clone] Delivery, Engine, Group, Inspection, OpenReport, Partition, Topic }
implement! { [Clone + Default] Partitioner }
implement! { [Clone + Display] Finding, RecoveryEvent }
implement! { [Clone + Display + std::error::Error] Error }
implement! { [Plain] Batch, FetchedRecord, Latencies, Stats }
implement! { [Plain + Default] ConsumerConfig }
implement! { [Plain + Default + FromStr<Err = Error>] EngineConfig }
implement! { [Plain + Default + Eq] TopicConfig }
implement! { [Plain + Eq + Display] Fallback }
implement! { [Plain + Eq + Hash] Commit, Lag }
implement! { [Plain + Copy] Record<'static>, RecordRef<'static>, Routing<'static> }
implement! { [Plain + Copy + Eq + Hash] Appended, Header<'static>, Seek }
implement! { [Plain + Copy + Eq + Hash + Display] Operation }
implement! {
    [Plain + Copy + Eq + Hash + Default]
    AckLevel, Assignor, CleanupPolicy, Isolation, Mapping, TimestampType
}
implement! {
    [Plain + Copy + Eq + Hash + Default + Display + FromStr<Err = Error>]
    Backend, Compression, WriteMode
}

/// Only has to compile: what borrows for long can stand where a shorter borrow is expected.
fn _covariant<'long: 'short, 'short>(
    borrowers: (Header<'long>, Record<'long>, RecordRef<'long>, Routing<'long>),
) -> (Header<'short>, Record<'short>, RecordRef<'short>, Routing<'short>) {
    borrowers
}
