//! Appending and reading, where openraft's suite does not look.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use futures_util::future::join_all;
use openraft::Vote;
use openraft::storage::{RaftLogReader, RaftLogStorage};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uringlog::{Error, TopicConfig};
use uringlog_openraft::{Codec, Json, LogStore};

use crate::kit::{
    NAME, Store, Types, append, assert_refused, begin_append, block_on, entries, id, open,
    partition, read_all, sized,
};
use crate::support::site::on_every_setup;

#[test]
fn an_entry_is_one_record_at_the_offset_of_its_index() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            append(&mut store, vec![sized(2, 7, 0), sized(2, 8, 0)]).await.unwrap();
            let log = partition(&engine, NAME);
            assert_eq!((log.offsets().unwrap(), log.synced_end()), (7..9, 9));
            let record = log.fetch(8).await.unwrap().unwrap();
            assert_eq!(
                str::from_utf8(record.value().unwrap()).unwrap(),
                r#"{"log_id":{"leader_id":{"term":2,"node_id":1},"index":8},"payload":{"Normal":"2/8"}}"#
            );
        })
    });
}

/// On this runtime, the task that learns of syncs cannot run between an append and the reads.
#[test]
fn entries_are_readable_before_their_callback_in_any_range() {
    on_every_setup(|site| {
        block_on(async {
            let (_engine, mut store) = open(site).await;
            let (all, mut reader) = (entries(1, 0..9), store.reader());
            append(&mut store, all[..3].to_vec()).await.unwrap();
            let first = begin_append(&mut store, all[3..6].to_vec()).await.unwrap();
            let second = begin_append(&mut store, all[6..].to_vec()).await.unwrap();
            assert_eq!(store.get_log_state().await.unwrap().last_log_id, Some(id(1, 8)));
            for (start, end) in (0..12).rev().flat_map(|start| (0..12).map(move |end| (start, end)))
            {
                let read = reader.try_get_log_entries(start as u64..end as u64).await.unwrap();
                assert_eq!(read, all.get(start..end.min(9)).unwrap_or_default(), "{start}..{end}");
            }
            assert_eq!(reader.try_get_log_entries(2..=u64::MAX).await.unwrap(), all[2..]);
            first.await.and(second.await).unwrap();
            append(&mut store, Vec::new()).await.unwrap();
        })
    });
}

#[test]
fn an_append_may_be_larger_than_any_batch_and_a_limited_read_is_not() {
    on_every_setup(|site| {
        block_on(async {
            let engine = site.open();
            let small = TopicConfig::default().retention(None).max_message_bytes(400_000);
            engine.create_topic(NAME, small).await.unwrap();
            let mut store = Store::open(&engine, NAME).await.unwrap();
            let all =
                Vec::from_iter((0..40).map(|n| sized(1, n, [9, 300_000, 20_000][n as usize % 3])));
            append(&mut store, all.clone()).await.unwrap();
            assert!(read_all(&mut store).await == all);
            assert!(store.reader().limited_get_log_entries(1, 40).await.unwrap() == all[1..11]);

            let error = append(&mut store, vec![sized(1, 40, 400_000)]).await.unwrap_err();
            assert!(matches!(error.downcast(), Ok(Error::TooLarge { .. })));
            assert_eq!(store.get_log_state().await.unwrap().last_log_id, Some(id(1, 39)));
        })
    });
}

#[test]
fn a_hole_or_an_overwrite_is_refused_and_changes_nothing() {
    on_every_setup(|site| {
        block_on(async {
            let (_engine, mut store) = open(site).await;
            append(&mut store, entries(1, 0..3)).await.unwrap();
            for indexes in [&[4][..], &[2], &[3, 5], &[u64::MAX]] {
                let refused = append(&mut store, indexes.iter().map(|&n| sized(2, n, 0)).collect());
                assert_refused(refused.await, ErrorKind::InvalidInput, "next index is");
            }
            assert_refused(store.purge(id(1, u64::MAX)).await, ErrorKind::InvalidInput, "2^63-1");
            assert_eq!(read_all(&mut store).await, entries(1, 0..3));
            store.purge(id(1, 2)).await.unwrap();
            let refused = append(&mut store, entries(1, 4..5)).await;
            assert_refused(refused, ErrorKind::InvalidInput, "next index is 3");
        })
    });
}

#[test]
fn after_an_append_fails_so_does_every_other_write() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            append(&mut store, entries(1, 0..3)).await.unwrap();
            engine.close().await.unwrap();
            // The next append has to open the segment, and finds a directory there.
            let (_engine, mut store) = open(site).await;
            let segment = site.dir.join(format!("{NAME}-0/{:020}.log", 0));
            std::fs::remove_file(&segment).and_then(|()| std::fs::create_dir(&segment)).unwrap();
            let flushed = begin_append(&mut store, entries(1, 3..4)).await.unwrap();
            assert!(flushed.await.unwrap_err().downcast::<Error>().is_ok());
            assert!(store.save_vote(&Vote::new(2, 1)).await.is_err());
            assert!(store.purge(id(1, 1)).await.is_err());
            assert!(append(&mut store, entries(1, 4..5)).await.is_err());
            assert_eq!(store.reader().read_vote().await.unwrap(), None);
            assert_eq!(store.reader().try_get_log_entries(3..4).await.unwrap(), entries(1, 3..4));
        })
    });
}

/// Each round replaces the whole log, so a read that mixed two moments would have two terms.
#[test]
fn a_read_beside_truncations_and_purges_sees_the_log_of_one_moment() {
    on_every_setup(|site| {
        block_on(async {
            let (_engine, mut store) = open(site).await;
            let (mut reader, is_over) =
                (store.reader(), std::sync::Arc::new(AtomicBool::new(false)));
            let stop = is_over.clone();
            let reading = thread::spawn(move || {
                let mut found = 0;
                while !stop.load(Ordering::Relaxed) {
                    let read = block_on(reader.try_get_log_entries(..)).unwrap();
                    let Some(first) = read.first().map(|it| it.log_id) else { continue };
                    let expected = (first.index..).map(|n| sized(first.leader_id.term, n, 9_000));
                    assert!(read.iter().zip(expected).all(|(read, expected)| *read == expected));
                    found += 1;
                }
                found
            });
            for term in 1..15 {
                let round = (term - 1..term + 20).map(|n| sized(term, n, 9_000));
                let _flushed = begin_append(&mut store, round.collect()).await.unwrap();
                store.purge(id(term, term - 1)).await.unwrap();
                store.truncate_after(None).await.unwrap();
            }
            is_over.store(true, Ordering::Relaxed);
            assert!(reading.join().unwrap() > 0);
        })
    });
}

#[test]
fn groups_on_one_engine_share_syncs() {
    on_every_setup(|site| {
        block_on(async {
            let engine = site.open();
            let mut stores = Vec::new();
            for group in 0..16 {
                stores.push(Store::open(&engine, &format!("group-{group}")).await.unwrap());
            }
            // The first rounds run while the journal is being made.
            for round in 0..500 {
                let before = engine.stats().syncs;
                let appends = stores.iter_mut().map(|it| append(it, entries(1, round..round + 1)));
                join_all(appends).await.into_iter().for_each(Result::unwrap);
                if engine.stats().syncs - before <= 4 {
                    return;
                }
            }
            panic!("each group has a sync of its own");
        })
    });
}

struct Backwards;

impl<T: Serialize + DeserializeOwned> Codec<T> for Backwards {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        Json.encode(value, out).map(|()| out[start..].reverse())
    }

    fn decode(&self, bytes: &[u8]) -> io::Result<T> {
        Json.decode(&Vec::from_iter(bytes.iter().rev().copied()))
    }
}

#[test]
fn another_codec_encodes_all_that_is_stored() {
    on_every_setup(|site| {
        block_on(async {
            let engine = site.open();
            let open = || LogStore::<Types, _>::open_with_codec(&engine, NAME, Backwards);
            let mut store = open().await.unwrap();
            append(&mut store, entries(1, 0..3)).await.unwrap();
            let wrong = Store::open(&engine, NAME).await.unwrap().get_log_state().await;
            assert_refused(wrong, ErrorKind::InvalidData, "offset 2: cannot decode a Raft entry");
            store.save_vote(&Vote::new(4, 2)).await.unwrap();
            let wrong = Store::open(&engine, NAME).await;
            assert_refused(wrong, ErrorKind::InvalidData, "offset 0: cannot decode Raft's state");

            let mut store = open().await.unwrap();
            assert_eq!(read_all(&mut store).await, entries(1, 0..3));
            assert_eq!(store.reader().read_vote().await.unwrap(), Some(Vote::new(4, 2)));
        })
    });
}
