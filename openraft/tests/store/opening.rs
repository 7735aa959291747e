//! What opening finds, finishes and refuses.

use std::fs;
use std::io::ErrorKind::{InvalidData, InvalidInput};
use std::path::Path;
use std::time::Duration;

use openraft::Vote;
use openraft::entry::RaftEntry;
use openraft::storage::{RaftLogReader, RaftLogStorage};
use uringlog::{CleanupPolicy, Engine, Error, Record, TopicConfig};

use crate::kit::{
    Entry, NAME, Store, append, assert_refused, begin_append, block_on, entries, id, open,
    partition, read_all,
};
use crate::support::site::{Site, close, on_every_setup};
use crate::support::tree::{copy_to_fixture, copy_tree, fixture_checksum};
use crate::support::waiting::HANG;

const STATE: &str = "group.raft";

async fn until_state_has(engine: &Engine, records: u64) {
    let stored = async {
        while partition(engine, STATE).offsets().unwrap().end < records {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(HANG, stored).await.unwrap();
}

#[test]
fn the_committed_id_is_stored_later_and_only_with_its_entry() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            let mut ahead = Store::open(&engine, "ahead").await.unwrap();
            ahead.save_committed(Some(id(1, 0))).await.unwrap();
            append(&mut store, entries(1, 0..5)).await.unwrap();
            for index in 0..4 {
                store.save_committed(Some(id(1, index))).await.unwrap();
            }
            until_state_has(&engine, 1).await;
            store.save_committed(Some(id(1, 4))).await.unwrap();
            // A task that kept the engine open would go on to store this id.
            drop((engine, store, ahead));

            while matches!(Engine::open(&site.dir, site.config()), Err(Error::Locked { .. })) {
                tokio::task::yield_now().await;
            }
            let (engine, mut store) = open(site).await;
            assert_eq!(store.read_committed().await.unwrap(), Some(id(1, 3)));
            let mut ahead = Store::open(&engine, "ahead").await.unwrap();
            assert_eq!(ahead.read_committed().await.unwrap(), None);
        })
    });
}

#[test]
fn a_purge_that_stored_only_its_id_is_finished() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            append(&mut store, entries(1, 0..5)).await.unwrap();
            for (index, left) in [(1, 2..5), (30, 31..31)] {
                let purged = serde_json::to_vec(&id(1, index)).unwrap();
                partition(&engine, STATE).append(Record::new(&purged).key("purged")).await.unwrap();
                store = Store::open(&engine, NAME).await.unwrap();
                assert_eq!(partition(&engine, NAME).offsets().unwrap(), left);
                assert_eq!(read_all(&mut store).await, entries(1, left));
            }
            store.purge(id(1, 7)).await.unwrap();
            assert_eq!(store.get_log_state().await.unwrap().last_log_id, Some(id(1, 30)));
        })
    });
}

#[test]
fn compaction_of_the_state_keeps_the_last_vote_and_purge() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            store.purge(id(1, 9)).await.unwrap();
            for term in 0..20 {
                store.save_vote(&Vote::new(term, 1)).await.unwrap();
            }
            let state = partition(&engine, STATE);
            state.maintain().await.unwrap();
            assert!(state.fetch(5).await.unwrap().is_none());
            let mut store = Store::open(&engine, NAME).await.unwrap();
            assert_eq!(store.reader().read_vote().await.unwrap(), Some(Vote::new(19, 1)));
            assert_eq!(store.get_log_state().await.unwrap().last_purged_log_id, Some(id(1, 9)));
        })
    });
}

#[test]
fn a_topic_that_would_lose_entries_or_is_anothers_is_refused() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, kept) = (site.open(), TopicConfig::default().retention(None));
            for (name, config, words) in [
                ("a", TopicConfig::default(), "retention.ms=-1"),
                ("b", kept.clone().retention_bytes(Some(1 << 30)), "retention.bytes=-1"),
                ("c", kept.clone().cleanup_policy(CleanupPolicy::Compact), "cleanup.policy=delete"),
                ("d", kept.clone().partitions(2), "exactly one partition"),
            ] {
                engine.create_topic(name, config).await.unwrap();
                assert_refused(Store::open(&engine, name).await, InvalidInput, words);
            }
            let orders = engine.create_topic("orders", kept).await.unwrap();
            orders.append(Record::new("paid")).await.unwrap();
            assert_refused(
                Store::open(&engine, "orders").await,
                InvalidInput,
                "no \"orders.raft\"",
            );
            assert_eq!(engine.topics().len(), 5, "a refusal has created a topic");

            Store::open(&engine, NAME).await.unwrap();
            engine.topic(STATE).unwrap().reconfigure(TopicConfig::default()).await.unwrap();
            assert_refused(Store::open(&engine, NAME).await, InvalidInput, "\"group.raft\" needs");
            engine.delete_topic(NAME).await.unwrap();
            assert_refused(Store::open(&engine, NAME).await, InvalidInput, "is missing");
        })
    });
}

#[test]
fn what_another_writer_has_done_to_the_topics_is_reported() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            append(&mut store, entries(1, 0..5)).await.unwrap();
            store.purge(id(1, 0)).await.unwrap();
            let log = partition(&engine, NAME);
            let again = log.fetch(4).await.unwrap().unwrap();
            log.append(Record::new(again.value().unwrap())).await.unwrap();
            assert!(append(&mut store, entries(1, 5..6)).await.is_err());
            let state = Store::open(&engine, NAME).await.unwrap().get_log_state().await;
            assert_refused(state, InvalidData, "offset 5: the Raft entry there has index 4");

            log.truncate_before(2).await.unwrap();
            assert_refused(Store::open(&engine, NAME).await, InvalidData, "offset 1: Raft did not");
            partition(&engine, STATE).append(Record::new("1").key("future")).await.unwrap();
            assert_refused(Store::open(&engine, NAME).await, InvalidData, "newer release");
        })
    });
}

#[test]
fn a_store_that_is_opened_again_at_once_has_the_appends_that_were_in_flight() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            for index in 0..10 {
                drop(begin_append(&mut store, entries(1, index..index + 1)).await.unwrap());
                store = Store::open(&engine, NAME).await.unwrap();
            }
            assert_eq!(read_all(&mut store).await, entries(1, 0..10));
        })
    });
}

#[test]
fn after_the_journal_is_lost_no_group_opens_again_until_it_is_made_anew() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            Store::open(&engine, "other").await.unwrap();
            let (crashed, mut next) = (site.beside("crashed"), 0);
            while !fs::read_to_string(site.dir.join("uringlog.format"))
                .unwrap()
                .contains("version=2\ncrc")
            {
                append(&mut store, entries(1, next..next + 1)).await.unwrap();
                next += 1;
            }
            let format = fs::read(site.dir.join("uringlog.format")).unwrap();
            close(&engine);
            copy_tree(&site.dir, &crashed.dir);
            fs::write(crashed.dir.join("uringlog.format"), format).unwrap();

            for (name, meddle) in [
                ("opened", (|site| close(&site.open())) as fn(&Site)),
                ("repaired", |site| drop(uringlog::repair(&site.dir, site.config()).unwrap())),
            ] {
                let found_by_another = site.beside(name);
                copy_tree(&crashed.dir, &found_by_another.dir);
                meddle(&found_by_another);
                let engine = found_by_another.open();
                assert!(engine.report().recovery.is_empty());
                assert_refused(
                    Store::open(&engine, NAME).await,
                    InvalidData,
                    "may have lost votes",
                );
            }

            let engine = crashed.open();
            assert_refused(Store::open(&engine, NAME).await, InvalidData, "journal was found");
            // The topics are made anew, as by an `open` that got no further.
            for topic in [NAME, STATE] {
                let config = engine.topic(topic).unwrap().config();
                engine.delete_topic(topic).await.unwrap();
                engine.create_topic(topic, config).await.unwrap();
            }
            Store::open(&engine, NAME).await.unwrap();
            close(&engine);

            let engine = crashed.open();
            assert!(engine.report().recovery.is_empty());
            assert_refused(Store::open(&engine, "other").await, InvalidData, "may have lost votes");
            Store::open(&engine, NAME).await.unwrap();
        })
    });
}

#[test]
fn a_torn_write_in_the_state_is_no_loss() {
    on_every_setup(|site| {
        block_on(async {
            let (engine, mut store) = open(site).await;
            store.save_vote(&Vote::new(4, 1)).await.unwrap();
            let segment = partition(&engine, STATE).path().join(format!("{:020}.log", 0));
            close(&engine);
            fs::write(&segment, [fs::read(&segment).unwrap(), b"torn".into()].concat()).unwrap();

            let (engine, store) = open(site).await;
            assert_eq!(partition(&engine, STATE).epoch(), 1);
            assert_eq!(store.reader().read_vote().await.unwrap(), Some(Vote::new(4, 1)));
        })
    });
}

fn fixture_entries() -> Vec<Entry> {
    let members = std::collections::BTreeMap::from([(1, openraft::BasicNode::new("host:1"))]);
    let special = [Entry::new_blank(id(3, 103)), Entry::new_membership(id(3, 104), members.into())];
    [entries(2, 102..103), special.into(), entries(3, 105..160)].concat()
}

/// Leaves the engine open.
async fn write_fixture(site: &Site) -> (Engine, Store) {
    let engine = site.open_with(site.config().journal_bytes(64 << 10));
    let log = TopicConfig::default().retention(None).preallocate(false);
    engine.create_topic(NAME, log).await.unwrap();
    let mut store = Store::open(&engine, NAME).await.unwrap();
    let state = engine.topic(STATE).unwrap();
    state.reconfigure(state.config().preallocate(false)).await.unwrap();
    append(&mut store, entries(1, 0..5)).await.unwrap();
    store.purge(id(2, 99)).await.unwrap();
    append(&mut store, entries(2, 100..106)).await.unwrap();
    store.purge(id(2, 101)).await.unwrap();
    store.truncate_after(Some(id(2, 102))).await.unwrap();
    store.save_vote(&Vote::new_committed(3, 1)).await.unwrap();
    store.save_committed(Some(id(2, 102))).await.unwrap();
    until_state_has(&engine, 4).await;
    for entry in fixture_entries().split_off(1) {
        append(&mut store, vec![entry]).await.unwrap();
    }
    (engine, store)
}

async fn check_fixture(site: &Site, original: &Path) {
    copy_tree(original, &site.dir);
    for more in [entries(3, 160..160), entries(3, 160..161)] {
        let (engine, mut store) = open(site).await;
        assert_eq!(read_all(&mut store).await, [fixture_entries(), more.clone()].concat());
        assert_eq!(store.get_log_state().await.unwrap().last_purged_log_id, Some(id(2, 101)));
        assert_eq!(store.read_committed().await.unwrap(), Some(id(2, 102)));
        assert_eq!(store.reader().read_vote().await.unwrap(), Some(Vote::new_committed(3, 1)));
        let next = 160 + more.len() as u64;
        append(&mut store, entries(3, next..next + 1)).await.unwrap();
        engine.close().await.unwrap();
    }
}

/// **Never rewrite a fixture.** The second was copied while its engine was running.
#[test]
fn a_store_of_format_2_opens_whole_and_goes_on() {
    on_every_setup(|site| {
        for state in ["closed", "killed"] {
            let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2");
            assert_eq!(fixture_checksum(&original), 2794791629, "a fixture has changed");
            block_on(check_fixture(&site.beside(state), &original.join(state)));
        }
    });
}

/// `URINGLOG_WRITE_FIXTURE=DIR` makes this leave what it writes in `DIR`.
#[test]
fn what_this_release_writes_passes_the_same_check() {
    on_every_setup(|site| {
        block_on(async {
            let written = site.beside("written");
            let (engine, _store) = write_fixture(&written).await;
            copy_to_fixture(&written.dir, || close(&engine));
            check_fixture(site, &written.dir).await;
        })
    });
}
