//! Records, readers, and the ways in which records go.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use uringlog::{
    Batch, CleanupPolicy, Error, FetchedRecord, Header, Isolation, Reader, Record, RecordRef, Seek,
    TimestampType, TopicConfig, Wait,
};

use crate::{Site, assert_fails, collect, contents, rest, run};

type Nullable<'a> = Option<&'a [u8]>;

/// What a header gives outlives the header.
fn header_parts<'a>(header: Header<'a>) -> (&'a str, &'a [u8], Nullable<'a>) {
    (header.name(), header.name_bytes(), header.value())
}

/// What a record gives outlives the record, and borrows only its batch.
fn record_parts<'a>(
    record: RecordRef<'a>,
) -> ((u64, i64, Nullable<'a>, Nullable<'a>), impl Iterator<Item = Header<'a>> + Send) {
    ((record.offset(), record.timestamp(), record.key(), record.value()), record.headers())
}

#[test]
fn every_field_of_a_record_comes_back() {
    run(async {
        let site = Site::new(TopicConfig::default().retention(None)).await?;
        let (key, value) = (b"key".to_vec(), uringlog::Bytes::from("value"));
        let headers: [Header<'_>; 3] =
            [Header::new("h", "1"), Header::new("h", &key), Header::null("none")];
        assert_eq!(header_parts(headers[0]), ("h", &b"h"[..], Some(&b"1"[..])));
        assert_eq!(header_parts(headers[2]), ("none", &b"none"[..], None));
        let records: [Record<'_>; 3] = [
            Record::new(&value).key(&key).timestamp(1234_i64).headers(&headers[..]),
            Record::null().timestamp(-1),
            Record::new(&b""[..]).key("").timestamp(0),
        ];
        site.first.append_batch(&records).await?;
        let expected: [(u64, i64, Nullable<'_>, Nullable<'_>); 3] = [
            (0, 1234, Some(b"key"), Some(b"value")),
            (1, -1, None, None),
            (2, 0, Some(b""), Some(b"")),
        ];

        let batch: Option<Batch> = site.first.reader(Seek::Earliest).await?.next().await?;
        let fetched: Option<FetchedRecord> = site.first.fetch(0_u64).await?;
        // Both stay readable without the engine.
        drop(site);

        let batch = batch.unwrap();
        assert_eq!(
            (batch.next_offset(), batch.timestamp_type()),
            (3_u64, TimestampType::CreateTime)
        );
        let read: Vec<RecordRef<'_>> = collect(batch.records());
        assert_eq!(Vec::from_iter(read.iter().map(|&record| record_parts(record).0)), expected);
        assert_eq!(collect(record_parts(read[0]).1), headers);

        let fetched = fetched.unwrap();
        let parts = (fetched.offset(), fetched.timestamp(), fetched.key(), fetched.value());
        assert_eq!(parts, expected[0]);
        assert_eq!(collect::<Header<'_>>(fetched.headers()), headers);
        Ok(())
    });
}

#[test]
fn the_log_can_stamp_records_itself() {
    run(async {
        let stamped = TopicConfig::default().timestamp_type(TimestampType::LogAppendTime);
        let site = Site::new(stamped).await?;
        site.first.append(Record::new("a").timestamp(5)).await?;
        let batch = site.first.reader(Seek::Earliest).await?.next().await?.unwrap();
        assert_eq!(batch.timestamp_type(), TimestampType::LogAppendTime);
        assert!(batch.records().next().unwrap().timestamp() > 5);
        Ok(())
    });
}

#[test]
fn a_reader_starts_and_seeks_by_offset_or_time() {
    run(async {
        let site = Site::filled(1).await?;
        let mut moved: Reader = site.first.reader(Seek::Latest).await?;
        moved = moved.isolation(Isolation::Committed);
        for (seek, position, values) in [
            (Seek::Earliest, 0_u64, "abc"),
            (Seek::Offset(2_u64), 2, "c"),
            (Seek::Offset(3), 3, ""),
            (Seek::Timestamp(1001_i64), 1, "bc"),
            (Seek::Timestamp(3001), 3, ""),
            (Seek::Latest, 3, ""),
        ] {
            assert_eq!(rest(&mut site.first.reader(seek).await?).await?, values);
            let () = moved.seek(seek).await?;
            assert_eq!(Reader::position(&moved), position);
            assert_eq!(rest(&mut moved).await?, values);
        }
        let beyond = moved.seek(Seek::Offset(4)).await;
        assert_fails!(beyond, OffsetOutOfRange { offset, valid } if offset == 4 && valid == (0..3));
        assert_fails!(site.first.fetch(3).await, OffsetOutOfRange {});
        Ok(())
    });
}

#[test]
fn a_waiting_reader_is_woken_by_an_append_and_by_closing() {
    run(async {
        let site = Site::new(TopicConfig::default()).await?;
        let append = |value: &'static str| {
            let partition = site.first.clone();
            thread::spawn(move || partition.append(Record::new(value)).wait())
        };
        let mut reader = site.first.reader(Seek::Earliest).await?;

        let writer = append("a");
        let batch: Batch = reader.next_or_wait().await?;
        assert_eq!(batch.next_offset(), 1);
        writer.join().unwrap()?;

        assert!(reader.next().await?.is_none());
        let writer = append("b");
        let () = Reader::readable(&reader).await;
        writer.join().unwrap()?;
        assert_eq!(rest(&mut reader).await?, "b");

        let waiter = thread::spawn(move || reader.next_or_wait().wait());
        site.engine.close().await?;
        assert_fails!(waiter.join().unwrap(), Closed {});
        Ok(())
    });
}

#[test]
fn dropping_the_head_stops_a_reader_unless_it_skips() {
    run(async {
        let site = Site::filled(1).await?;
        let mut strict = site.first.reader(Seek::Earliest).await?;
        let mut lenient: Reader = site.first.reader(Seek::Earliest).await?.skip_deleted(true);
        let () = site.first.truncate_before(2_u64).await?;
        let offsets: Range<u64> = site.first.offsets()?;
        assert_eq!(offsets, 2..3);
        assert_fails!(strict.next().await, OffsetOutOfRange { valid } if valid == offsets);
        assert_eq!(rest(&mut lenient).await?, "c");
        Ok(())
    });
}

#[test]
fn dropping_the_tail_gives_its_offsets_out_again() {
    run(async {
        let site = Site::filled(1).await?;
        let mut reader = site.first.reader(Seek::Latest).await?;
        let () = site.first.truncate_from(1_u64).await?;
        assert_eq!(site.first.append(Record::new("z")).await?.offset, 1);
        assert_fails!(reader.next().await, Truncated { offset } if offset == 1);
        reader.seek(Seek::Earliest).await?;
        assert_eq!(rest(&mut reader).await?, "az");
        Ok(())
    });
}

#[test]
fn maintenance_expires_old_records() {
    run(async {
        let site = Site::filled(1).await?;
        site.first.maintain().await?;
        assert_eq!(site.first.offsets()?, 0..3);
        let day = Duration::from_secs(24 * 60 * 60);
        site.topic.reconfigure(site.topic.config().retention(Some(day))).await?;
        let () = site.first.maintain().await?;
        assert_eq!(site.first.offsets()?, 3..3);
        let failure: Option<Error> = site.first.maintenance_error();
        assert!(failure.is_none(), "{failure:?}");
        Ok(())
    });
}

#[test]
fn compaction_keeps_the_newest_record_of_each_key_at_its_offset() {
    run(async {
        let site = Site::new(TopicConfig::default().cleanup_policy(CleanupPolicy::Compact)).await?;
        assert_fails!(site.first.append(Record::new("keyless")).await, InvalidRecord {});
        for (key, value) in [("x", "a"), ("y", "b"), ("y", "c")] {
            site.first.append(Record::new(value).key(key)).await?;
        }
        site.first.maintain().await?;
        assert_eq!(contents(&site.first).await?, "ac");
        assert!(site.first.fetch(1).await?.is_none());
        assert_eq!(site.first.fetch(2).await?.unwrap().value(), Some(&b"c"[..]));
        Ok(())
    });
}
