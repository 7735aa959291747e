//! The journal on real files and real threads.

use std::pin::pin;
use std::{fs, thread};

use futures_lite::future::poll_once;
use uringlog::{Engine, Error, Record, RecoveryEvent, TopicConfig, Wait};

use crate::support::disk::{self, Segment, copy_tree, file_names};
use crate::support::entry::{Entry, append_each, numbered, replay};
use crate::support::site::{Site, TOPIC, append_into_journal, close, on_every_setup, topic};
use crate::support::waiting::eventually;

const JOURNAL: &str = "uringlog.journal";

fn says_version(site: &Site, version: u32) -> bool {
    let text = fs::read_to_string(site.dir.join("uringlog.format")).unwrap();
    text.starts_with(&format!("version={version}\n"))
}

#[test]
fn a_clean_close_leaves_every_record_in_kafkas_files_and_no_trace_of_the_journal() {
    on_every_setup(|site| {
        let engine = site.open_with(site.config().shards(2).journal_bytes(256 << 10));
        let partitions = topic(&engine, TopicConfig::default().partitions(8)).partitions();
        thread::scope(|scope| {
            for partition in &partitions {
                scope.spawn(|| {
                    let end = append_into_journal(partition, 0, Entry::numbered);
                    append_each(partition, &numbered(end..end.max(300)));
                });
            }
        });
        assert!(says_version(site, 2) && site.dir.join(JOURNAL).exists());
        let ends = Vec::from_iter(partitions.iter().map(|it| it.offsets().unwrap().end));
        for (partition, &end) in partitions.iter().zip(&ends) {
            assert_eq!(replay(partition), numbered(0..end));
        }
        close(&engine);
        assert!(says_version(site, 1) && !site.dir.join(JOURNAL).exists());
        for (partition, end) in partitions.iter().zip(ends) {
            let segments = disk::segments(partition.path());
            assert!(
                segments.iter().flat_map(Segment::batches).flat_map(|it| it.offsets).eq(0..end)
            );
        }
    });
}

#[test]
fn another_process_reads_a_record_as_soon_as_it_is_acknowledged() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let follower = Engine::open_read_only(&site.dir, site.config()).unwrap();
        let followed = follower.topic(TOPIC).unwrap().partition(0).unwrap();
        for _ in 0..5 {
            let end = append_into_journal(&partition, 2, Entry::numbered);
            assert_eq!(replay(&followed), numbered(0..end));
            assert_eq!(uringlog::verify(&site.dir, site.config()).unwrap().records, end);
        }
    });
}

#[test]
fn an_append_is_stored_while_its_blocking_caller_is_busy_with_something_else() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        let end = append_into_journal(&partition, 5, Entry::numbered);
        async {
            let mut append = pin!(partition.append(Record::new("held up")));
            let is_done = poll_once(&mut append).await.is_some();
            eventually("the shard commits", || partition.offsets().unwrap().end > end);
            assert!(is_done || append.await.unwrap().offset == end);
            futures_executor::block_on(partition.append(Record::new("nested"))).unwrap();
        }
        .wait();
    });
}

#[test]
fn with_journal_bytes_of_zero_there_is_no_journal_and_a_size_out_of_range_is_refused() {
    on_every_setup(|site| {
        let config = |bytes| site.config().set("journal.bytes", bytes).unwrap();
        for bytes in ["1", "63KiB", "5GiB"] {
            let refused = Engine::open(&site.dir, config(bytes)).unwrap_err();
            assert!(
                matches!(refused, Error::InvalidSetting { name: "journal.bytes", .. }),
                "{refused}"
            );
        }
        let (_engine, partition) = site.open_log_with(config("0"), TopicConfig::default());
        append_each(&partition, &numbered(0..100));
        assert!(says_version(site, 1) && !site.dir.join(JOURNAL).exists());
    });
}

#[test]
fn whatever_befalls_a_journal_file_the_log_opens_as_a_prefix_and_a_loss_before_the_last_frame_is_reported()
 {
    on_every_setup(|site| {
        let fixture =
            std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2/killed");
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..12 {
            let site = site.beside(&round.to_string());
            copy_tree(&fixture, &site.dir);
            let path = site.dir.join(JOURNAL).join(&file_names(&site.dir.join(JOURNAL))[0]);
            let mut bytes = fs::read(&path).unwrap();
            // The fixture has at least twenty frames of a sector each.
            let at = random.usize(..8192 + 19 * 512) / 512 * 512;
            match round % 3 {
                0 => bytes[at + 9] ^= 1,
                1 => bytes[at..at + 512].fill(0),
                _ => bytes.truncate(at.max(8192)),
            }
            fs::write(&path, bytes).unwrap();

            let engine = site.open();
            let found =
                Vec::from_iter(engine.topic(TOPIC).unwrap().partitions().iter().map(replay));
            assert!(found.iter().all(|it| *it == numbered(0..it.len() as u64)));
            let is_it = |it: &RecoveryEvent| matches!(it, RecoveryEvent::JournalDamaged { .. });
            let is_reported = engine.report().recovery.iter().any(is_it);
            assert!(is_reported || found.iter().all(|it| it.len() == 40), "round {round}");
        }
    });
}
