//! What errors say, and what they answer when asked.

use super::*;

fn os(operation: Operation, code: i32) -> Error {
    Error::io(operation, Path::new("f"), io::Error::from_raw_os_error(code))
}

fn fenced(cause: Error) -> Error {
    Error::Fenced { path: "d".into(), cause: cause.into() }
}

fn in_doubt(cause: Error) -> Error {
    Error::OutcomeUnknown { cause: cause.into() }
}

fn after(cause: Error) -> Error {
    Error::EarlierAppendFailed { cause: cause.into() }
}

fn corrupt() -> Error {
    Error::corrupt(Path::new("f"), FilePosition(1), Offset(2)..Offset(3), "a bad checksum")
}

fn missing() -> Error {
    Error::missing(Path::new("d"), Offset(2)..Offset(3))
}

/// Every variant that can quote a caller's text.
fn quoting(text: &str) -> [Error; 11] {
    let (name, path) = (|| text.to_owned(), || PathBuf::from(text));
    [
        Error::io(Operation::Open, &path(), io::ErrorKind::InvalidFilename.into()),
        Error::InvalidTopicName { name: name(), reason: "too long".into() },
        Error::UnknownSetting { name: name() },
        Error::invalid_setting("shards", text, "a number"),
        Error::TopicExists { name: name() },
        Error::UnknownTopic { name: name() },
        Error::UnknownPartition { topic: name(), partition: 1 },
        Error::NotAssigned { topic: name(), partition: 1 },
        Error::CannotExport { path: path(), reason: "it is running".into() },
        Error::newer_format(path(), 9),
        Error::GroupInUse { name: name() },
    ]
}

#[test]
fn a_full_disk_is_found_however_it_is_wrapped() {
    let wrapped = after(in_doubt(fenced(os(Operation::Write, libc::ENOSPC))));
    assert_eq!(wrapped.io_error().map(io::Error::kind), Some(io::ErrorKind::StorageFull));
    assert!(Error::Closed.io_error().is_none());
}

#[test]
fn only_a_cause_that_can_pass_is_retriable_and_only_an_append_in_doubt_is_unknown() {
    use libc::*;
    let [lasting @ .., group_in_use] = quoting("x");
    let codes =
        [ENOSPC, EDQUOT, EMFILE, ENFILE, ENOMEM, EAGAIN, EBUSY, EINTR, ECANCELED, ETIMEDOUT];
    let mut passing = vec![Error::BudgetFull, Error::Locked { path: "d".into() }, group_in_use];
    passing.extend(codes.map(|code| os(Operation::Write, code)));
    let mut lasting = Vec::from(lasting);
    lasting.extend(codes.map(|code| os(Operation::Sync, code)));
    lasting.extend([EIO, ENOENT, EACCES, EROFS, EFBIG].map(|code| os(Operation::Write, code)));
    lasting.extend([
        Error::BackendUnavailable { reason: String::new() },
        Error::TooLarge { bytes: 2, limit: 1, setting: "segment.bytes" },
        Error::ExpandsTooFar { path: "f".into(), offsets: 0..1, limit: 1 },
        Error::invalid_record("it is empty"),
        Error::before_1970(-2),
        Error::out_of_range(Path::new("d"), Offset(2), Offset(0)..Offset(1)),
        Error::UnexpectedOffset { path: "d".into(), expected: 0, next: 1 },
        Error::truncated(Path::new("d"), Offset(1)),
        Error::ReadOnly,
        corrupt(),
        missing(),
        Error::ShardFailed,
        Error::Closed,
    ]);
    let answers = |error: Error| (error.is_retriable(), error.is_outcome_unknown());
    for (errors, can_pass) in [(passing, true), (lasting, false)] {
        for error in errors {
            let it = || error.clone();
            assert_eq!(answers(it()), (can_pass, false), "{error}");
            assert_eq!(answers(in_doubt(it())), (can_pass, true), "{error}");
            assert_eq!(answers(in_doubt(fenced(it()))), (false, true), "{error}");
            for refusal in [fenced(it()), after(it()), after(in_doubt(it()))] {
                assert_eq!(answers(refusal), (false, false), "{error}");
            }
        }
    }
}

#[test]
fn a_fence_names_the_cure_for_its_cause() {
    for damage in [corrupt(), missing(), os(Operation::Open, libc::ENOENT)] {
        let said = fenced(damage).to_string();
        assert!(said.contains("restored from a copy") && said.contains("repair"), "{said}");
        assert!(!said.contains("reopen"), "{said}");
    }
    for (cause, cure) in [
        (os(Operation::Sync, libc::EIO), "until the disk is checked and the engine is reopened"),
        (os(Operation::Sync, libc::ENOSPC), "until space is freed and the engine is reopened"),
        (os(Operation::Sync, libc::ECANCELED), "until the engine is reopened"),
        (os(Operation::Open, libc::EMFILE), "until the engine is reopened"),
    ] {
        let said = fenced(cause).to_string();
        assert!(said.contains(cure) && !said.contains("repair"), "{said}");
    }
}

#[test]
fn other_errors_name_their_cures() {
    let too_large = |setting| Error::TooLarge { bytes: 250, limit: 100, setting };
    for (error, cure) in [
        (in_doubt(os(Operation::Write, libc::ENOSPC)), "free some space"),
        (os(Operation::Open, libc::EACCES), "owner and permissions"),
        (os(Operation::Open, libc::ECANCELED), "thread limit"),
        (corrupt(), "uringlog repair"),
        (missing(), "uringlog repair"),
        (too_large("max.message.bytes"), "to at least 250"),
        (too_large("memory.budget"), "to at least 1000"),
        (Error::newer_format("f".into(), 9), "use that release"),
    ] {
        assert!(error.to_string().contains(cure), "{error}");
    }
}

#[test]
fn a_message_quotes_only_the_start_of_a_long_text() {
    for text in ["x", "é", "\u{1}", "€ "].map(|unit| unit.repeat(900_000)) {
        for error in quoting(&text) {
            let said = error.to_string();
            assert!(said.len() < 500 && said.contains(&format!("({} bytes)", text.len())));
        }
    }
    let longest_name = "n".repeat(249);
    assert!(quoting(&longest_name).iter().all(|error| error.to_string().contains(&longest_name)));
}
