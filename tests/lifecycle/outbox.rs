//! `retention.groups` and `partition.max.bytes`.

use std::fs;
use std::time::Duration;

use uringlog::{Engine, Error, Partition, ProblemKind, Record, TopicConfig, Wait};

use crate::assert_fails;
use crate::kit::{commit_at, maintain, reconfigure, small};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{close, on_every_setup};
use crate::support::waiting::{HOUR, eventually};

fn until_committed(groups: &[&str]) -> TopicConfig {
    small().retention(Some(Duration::ZERO)).retention_groups(groups)
}

fn commit(engine: &Engine, group: &str, partition: &Partition, offset: u64) {
    engine.group(group).unwrap().commit(&[commit_at(partition, offset)]).wait().unwrap();
}

fn problems(partition: &Partition) -> Vec<(ProblemKind, Option<String>)> {
    partition.health().problems.into_iter().map(|it| (it.kind, it.group)).collect()
}

#[test]
fn retention_waits_for_the_slowest_group_and_health_names_it() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(until_committed(&["Relay", "audit"]));
        append_each(&partition, &numbered(0..35));
        let held_by = |group: &str| vec![(ProblemKind::MaintenanceHeldBack, Some(group.into()))];
        for (group, offset, start, problem) in [
            ("Relay", 25, 0, held_by("audit")),
            ("audit", 19, 10, held_by("audit")),
            ("audit", 35, 20, held_by("Relay")),
            ("Relay", 34, 30, vec![]),
            ("Relay", 35, 35, vec![]),
        ] {
            commit(&engine, group, &partition, offset);
            maintain(&partition);
            assert_eq!(
                (partition.offsets().unwrap().start, problems(&partition)),
                (start, problem)
            );
            assert_eq!(partition.size().wait().unwrap(), 100 * (35 - start));
            assert!(partition.health().takes_appends());
        }
    });
}

#[test]
fn a_full_partition_refuses_until_its_group_commits_and_then_frees_itself() {
    on_every_setup(|site| {
        let config =
            until_committed(&["relay"]).segment_bytes(1 << 30).partition_max_bytes(Some(2000));
        let (engine, partition) = site.open_log(config.clone());
        append_each(&partition, &numbered(0..20));
        close(&engine);

        let settings = site.config().background_maintenance(true).retention_check_interval(HOUR);
        let (engine, partition) = site.open_log_with(settings, config);
        let mut producer = partition.producer();
        let refusal = producer.send(Record::new("v")).wait().unwrap_err();
        assert!(
            matches!(refusal, Error::PartitionFull { bytes: 2000, limit: 2000, .. }),
            "{refusal}"
        );
        assert!(refusal.is_retriable() && !engine.health().takes_appends());
        let is_named = || problems(&partition)[0] == (ProblemKind::Full, Some("relay".into()));
        eventually("health names the group", is_named);
        assert!(engine.health().problems[0].to_string().contains("group \"relay\""));
        assert_eq!(partition.offsets().unwrap(), 0..20);

        commit(&engine, "relay", &partition, 12);
        eventually("there is room", || engine.health().takes_appends());
        assert_eq!(producer.send(Record::new("v")).wait().unwrap().wait().unwrap().offset, 20);
        assert_eq!(partition.offsets().unwrap().start, 10);
    });
}

#[test]
fn the_limit_counts_what_is_admitted_and_follows_truncation_and_settings() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..30));
        let fill = |limit: u64| {
            let mut producer = partition.producer();
            while producer.send(Record::new(&[0; 30])).wait().is_ok() {}
            producer.flush().wait().unwrap();
            assert!((limit - 100..=limit).contains(&partition.size().wait().unwrap()));
        };
        reconfigure(&partition, |it| it.partition_max_bytes(Some(5000)));
        fill(5000);
        partition.truncate_before(20).wait().unwrap();
        fill(5000);
        partition.truncate_from(25).wait().unwrap();
        fill(5000);
        reconfigure(&partition, |it| it.partition_max_bytes(Some(200)));
        assert_fails!(partition.append(Record::new("v")).wait(), Error::PartitionFull { .. });
        assert_fails!(
            partition.append(Record::new(&[0; 200])).wait(),
            Error::TooLarge { setting: "partition.max.bytes", .. }
        );
        reconfigure(&partition, |it| it.partition_max_bytes(None));
        assert!(partition.health().is_ok() && partition.append(Record::new("v")).wait().is_ok());
    });
}

#[test]
fn only_a_topic_that_uses_them_needs_format_2() {
    on_every_setup(|site| {
        let versions = || {
            let first_line =
                |name| fs::read_to_string(site.dir.join(name)).unwrap()[..9].to_owned();
            ["uringlog.format", "events.topic"].map(first_line)
        };
        let (engine, partition) = site.open_log(small());
        assert_eq!(versions(), ["version=1"; 2]);
        reconfigure(&partition, |it| it.set("retention.groups", " A b, ü=1 ,").unwrap());
        append_each(&partition, &numbered(0..1));
        close(&engine);
        assert_eq!(versions(), ["version=2"; 2]);

        let (engine, partition) = site.reopen_log();
        assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
        assert_eq!(partition.topic().config().get_retention_groups(), ["A b", "ü=1"]);
        for name in ["a,b", "a\nretention.ms=0", " a", ""] {
            assert_fails!(
                partition.topic().reconfigure(small().retention_groups(&[name])).wait(),
                Error::InvalidSetting { name: "retention.groups", .. }
            );
        }
        reconfigure(&partition, |it| it.retention_groups(&[]));
        close(&engine);
        close(&site.open());
        assert_eq!(versions(), ["version=1"; 2]);
    });
}
