//! An engine that only reads, by itself and beside a writer.

use std::fs;
use std::io::Write;

use uringlog::{ConsumerConfig, Engine, Error, Partition, Record, Seek, Wait};

use crate::assert_fails;
use crate::kit::{assert_sound, commit_at, compacted, eager, keyed, maintain, offsets_read, small};
use crate::support::child::{Child, tell_parent, with_children};
use crate::support::disk::{fingerprint, segment_file};
use crate::support::encode::encode_batch;
use crate::support::entry::{
    Entry, append, append_each, contents, drain, numbered, reader, replay,
};
use crate::support::site::{Site, TOPIC, close, on_every_setup, topic};

#[track_caller]
fn follow(site: &Site) -> (Engine, Partition) {
    let engine = Engine::open_read_only(&site.dir, eager(site)).unwrap();
    let partition = engine.topic(TOPIC).unwrap().partition(0).unwrap();
    (engine, partition)
}

#[test]
fn it_changes_no_byte_of_a_crashed_directory_and_refuses_every_change() {
    on_every_setup(|site| {
        assert_fails!(Engine::open_read_only(&site.dir, site.config()), Error::Io { .. });
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..25));
        engine.group("g").unwrap().commit(&[commit_at(&partition, 7)]).wait().unwrap();
        // Only a writer would act on it.
        partition.topic().reconfigure(small().retention_bytes(Some(0))).wait().unwrap();
        close(&engine);
        fs::remove_file(site.dir.join(".lock")).unwrap();
        fs::remove_file(segment_file(&site.log_dir(), 0, "index")).unwrap();
        let mut last = fs::File::options()
            .append(true)
            .open(segment_file(&site.log_dir(), 20, "log"))
            .unwrap();
        last.write_all(&encode_batch(25, &numbered(25..26))[..80]).unwrap();
        let before = fingerprint(&site.dir);

        let (engine, partition) = follow(site);
        assert_eq!(replay(&partition), numbered(0..25));
        let (group, config) = (engine.group("g").unwrap(), ConsumerConfig::default());
        assert_eq!(group.lag().wait().unwrap()[0].behind(), 18);
        assert!(
            engine
                .consumer(&[TOPIC], config.clone())
                .wait()
                .unwrap()
                .poll()
                .wait()
                .unwrap()
                .is_some()
        );
        for refused in [
            partition.append(Record::new("v")).wait().map(drop),
            partition.truncate_before(3).wait(),
            partition.truncate_from(3).wait(),
            partition.maintain().wait(),
            partition.topic().reconfigure(small()).wait(),
            engine.create_topic("other", small()).wait().map(drop),
            engine.delete_topic(TOPIC).wait(),
            engine.consumer(&[TOPIC], config.group("g")).wait().map(drop),
            group.commit(&[commit_at(&partition, partition.offsets().unwrap().end)]).wait(),
            group.delete().wait(),
        ] {
            assert_fails!(refused, Error::ReadOnly);
        }
        close(&engine);
        assert_eq!(fingerprint(&site.dir), before);
    });
}

#[test]
fn a_batch_is_not_shown_until_its_last_byte_is_there_and_one_taken_back_is_reported() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..2));
        close(&engine);
        let (_engine, partition) = follow(site);
        let (mut reader, path) =
            (reader(&partition, Seek::Latest), segment_file(&site.log_dir(), 0, "log"));
        let (durable, batch) = (fs::read(&path).unwrap(), encode_batch(2, &[keyed(2, 2)]));
        // A batch's last byte is zero, as reserved space is.
        for len in 0..batch.len() - 1 {
            fs::write(&path, [&durable, &batch[..len], &[0; 200]].concat()).unwrap();
            assert!(reader.next().wait().unwrap().is_none(), "{len}");
        }
        fs::write(&path, [&durable[..], &batch].concat()).unwrap();
        assert_eq!(drain(&mut reader), [(2, keyed(2, 2))]);

        fs::write(&path, [durable, encode_batch(2, &[keyed(9, 9)])].concat()).unwrap();
        assert_fails!(reader.next().wait(), Error::Truncated { offset: 2, .. });
    });
}

#[test]
fn it_follows_compaction_truncation_and_a_dropped_head() {
    on_every_setup(|site| {
        let (_writer, written) = site.open_log(compacted());
        append_each(&written, &Vec::from_iter((0..40).map(|n| keyed(n, n % 5))));
        let (_engine, partition) = follow(site);
        let (mut early, mut late) =
            (reader(&partition, Seek::Offset(12)), reader(&partition, Seek::Latest));
        maintain(&written);
        assert_eq!(drain(&mut early)[0], (35, keyed(35, 0)));

        written.truncate_from(38).wait().unwrap();
        append_each(&written, &[keyed(0, 7), keyed(0, 8), keyed(0, 9)]);
        assert_fails!(late.next().wait(), Error::Truncated { offset: 38, .. });
        written.truncate_before(37).wait().unwrap();
        assert_eq!(offsets_read(&partition), [37, 38, 39, 40]);
    });
}

#[test]
fn it_follows_another_process_across_rolls_retention_and_a_kill() {
    let follower = |site: &Site| {
        let mut writer = Child::start(site);
        writer.next_message().expect("see the child's stderr");
        let (_engine, partition) = follow(site);
        let (mut reader, mut count) = (reader(&partition, Seek::Earliest).skip_deleted(true), 0);
        while count < 300 || partition.offsets().unwrap().start < 100 {
            let position = reader.position();
            let (offset, entry) = contents(&reader.next_or_wait().wait().unwrap()).remove(0);
            assert!(
                offset == position
                    || (position..=partition.offsets().unwrap().start).contains(&offset)
            );
            assert_eq!(entry, Entry::numbered(offset));
            count += 1;
        }
        assert_sound(site);
        writer.kill();
        drain(&mut reader);
        let (_writer, written) = site.reopen_log();
        let offset = append(&written, &Entry::numbered(0)).offset;
        assert_eq!(
            contents(&reader.next_or_wait().wait().unwrap()),
            [(offset, Entry::numbered(0))]
        );
    };
    with_children(follower, |site| {
        let (_engine, partition) =
            site.open_log_with(eager(site), small().retention_bytes(Some(5000)));
        tell_parent("open");
        (0..u64::MAX).for_each(|n| assert_eq!(append(&partition, &Entry::numbered(n)).offset, n));
    });
}

#[test]
fn it_never_takes_new_records_for_the_sequel_of_those_that_they_replaced() {
    on_every_setup(|site| {
        let config = small().segment_bytes(1 << 20);
        let (writer, written) = site.open_log(config.clone());
        append_each(&written, &numbered(0..500));
        let (_engine, partition) = follow(site);
        let (mut behind, mut unread) = (reader(&partition, Seek::Offset(20)), 0);
        behind.next().wait().unwrap();
        written.truncate_from(10).wait().unwrap();
        append_each(&written, &numbered(1010..1500));
        let error = loop {
            match behind.next().wait() {
                Ok(batch) => {
                    assert_eq!(contents(&batch.unwrap())[0].1, Entry::numbered(21 + unread))
                }
                Err(error) => break error,
            }
            unread += 1;
        };
        assert!(matches!(error, Error::Truncated { offset: 10, .. }), "{error}");

        let mut at_end = reader(&partition, Seek::Latest);
        writer.delete_topic(TOPIC).wait().unwrap();
        append_each(&topic(&writer, config).partition(0).unwrap(), &numbered(0..600));
        assert_fails!(at_end.next().wait(), Error::Truncated { offset: 0, .. });
    });
}
