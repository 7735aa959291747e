//! The shape of errors. The other files provoke those that a sound host can give.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use uringlog::{Engine, Error, Operation, Result};

use crate::{config, scratch};

#[test]
fn an_error_gives_what_the_operating_system_said() {
    let dir = scratch();
    let opened: Result<Engine, Error> = Engine::open_read_only(dir.path().join("absent"), config());
    let opened: std::result::Result<Engine, Error> = opened;
    let error = opened.unwrap_err();
    let said: Option<&io::Error> = error.io_error();
    assert_eq!(said.map(io::Error::kind), Some(io::ErrorKind::NotFound));
    assert!(error.to_string().contains(&said.unwrap().to_string()), "{error}");

    let boxed: Box<dyn std::error::Error + Send + Sync> = error.into();
    assert!(matches!(boxed.downcast_ref(), Some(Error::Io { .. })));
}

#[test]
fn a_caller_can_make_the_errors_that_have_no_fields() {
    for error in [Error::BudgetFull, Error::ReadOnly, Error::Closed] {
        assert!(error.io_error().is_none() && !error.to_string().is_empty());
    }
}

#[test]
fn operations_are_distinct() {
    let operations = [
        Operation::Open,
        Operation::Create,
        Operation::Read,
        Operation::Write,
        Operation::Sync,
        Operation::Allocate,
        Operation::Truncate,
        Operation::Rename,
        Operation::Remove,
        Operation::List,
        Operation::Lock,
    ];
    assert_eq!(HashSet::from(operations.map(|it| it.to_string())).len(), operations.len());
}

/// Only has to compile: it names every variant, and the type of each field.
fn _error_fields(error: Error) {
    macro_rules! variants {
        ($($variant:ident { $($field:ident: $type:ty),* })*) => {
            match error {
                $(Error::$variant { $($field,)* .. } => { $(let _: $type = $field;)* })*
                _ => {}
            }
        };
    }
    variants! {
        Io { operation: Operation, path: PathBuf, cause: Arc<io::Error> }
        Locked { path: PathBuf }
        BackendUnavailable { reason: String }
        InvalidTopicName { name: String, reason: String }
        UnknownSetting { name: String }
        InvalidSetting { name: &'static str, value: String, expected: String }
        TopicExists { name: String }
        UnknownTopic { name: String }
        UnknownPartition { topic: String, partition: u32 }
        TooLarge { bytes: u64, limit: u64, setting: &'static str }
        ExpandsTooFar { path: PathBuf, offsets: Range<u64>, limit: u64 }
        InvalidRecord { reason: String }
        InvalidTimestamp { timestamp: i64 }
        BudgetFull {}
        OffsetOutOfRange { path: PathBuf, offset: u64, valid: Range<u64> }
        UnexpectedOffset { path: PathBuf, expected: u64, next: u64 }
        Truncated { path: PathBuf, offset: u64 }
        NotAssigned { topic: String, partition: u32 }
        GroupInUse { name: String }
        CannotExport { path: PathBuf, reason: String }
        ReadOnly {}
        Corrupt { path: PathBuf, position: u64, offsets: Range<u64>, reason: &'static str }
        MissingOffsets { path: PathBuf, offsets: Range<u64> }
        Unsupported { path: PathBuf, what: String }
        Fenced { path: PathBuf, cause: Box<Error> }
        EarlierAppendFailed { cause: Box<Error> }
        OutcomeUnknown { cause: Box<Error> }
        ShardFailed {}
        Closed {}
    }
}
