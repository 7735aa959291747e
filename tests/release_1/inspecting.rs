//! Verifying, repairing and exporting.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use uringlog::{Engine, Error, Finding, Inspection, Record, RecoveryEvent, TopicConfig};

use crate::{Site, assert_fails, config, contents, run, scratch};

/// Kafka's name for a partition's first segment.
const FIRST_SEGMENT: &str = "00000000000000000000.log";

#[test]
fn damage_is_reported_found_and_given_up() {
    run(async {
        let site = Site::new(TopicConfig::default()).await?;
        for value in ["a", "the victim", "c"] {
            site.first.append(Record::new(value)).await?;
        }
        site.engine.close().await?;
        let (dir, segment) = (site.dir.path(), site.first.path().join(FIRST_SEGMENT));
        let mut bytes = fs::read(&segment).unwrap();
        let sound: Inspection = uringlog::verify(dir, config())?;
        assert!(sound.is_sound());
        let counts: [u64; 3] = [sound.segments, sound.records, sound.bytes];
        assert_eq!(counts, [1, 3, bytes.len() as u64]);

        let victim = bytes.windows(6).position(|window| window == b"victim").unwrap();
        bytes[victim] ^= 1;
        fs::write(&segment, bytes).unwrap();
        let engine = Engine::open_read_only(dir, config())?;
        let read = contents(&engine.topic("events")?.partition(0)?).await;
        assert_fails!(read, Corrupt { path, offsets } if path.ends_with(FIRST_SEGMENT) && offsets == (1..2));
        engine.close().await?;

        let is_damage = |finding: &Finding| matches!(finding, Finding::Damage { .. });
        let damaged = uringlog::verify(PathBuf::from(dir), config())?;
        assert!(!damaged.is_sound() && damaged.findings.iter().any(is_damage));
        let repaired: Inspection = uringlog::repair(&site.dir, config())?;
        let (findings, kept): (Vec<Finding>, Vec<PathBuf>) = (repaired.findings, repaired.kept);
        assert!(findings.iter().any(is_damage));
        assert!(!kept.is_empty() && kept.iter().all(|path| path.is_file()));
        assert!(uringlog::verify(dir, config())?.is_sound());

        let engine = Engine::open(dir, config())?;
        assert_eq!(contents(&engine.topic("events")?.partition(0)?).await?, "ac");
        engine.close().await
    });
}

#[test]
fn a_topic_is_exported_into_the_empty_partition_of_a_stopped_broker() {
    run(async {
        let (site, broker) = (Site::filled(2).await?, scratch());
        assert_fails!(site.topic.export(&[1], broker.path()).await, CannotExport {});

        fs::create_dir(broker.path().join("events-1")).unwrap();
        for (name, text) in [
            ("meta.properties", "version=1\nnode.id=1\ncluster.id=dXJpbmdsb2ctaW50ZXJvcA\n"),
            ("events-1/partition.metadata", "version: 0\ntopic_id: aoKBAJIuQ3OIFGDbPiaW3g"),
            (&format!("events-1/{FIRST_SEGMENT}"), ""),
        ] {
            fs::write(broker.path().join(name), text).unwrap();
        }
        let copied: Vec<Range<u64>> = site.topic.export(&[1_u32][..], &broker).await?;
        assert_eq!(copied, vec![Range { start: 0, end: 3 }]);

        let engine = Engine::open_read_only(&broker, config())?;
        assert_eq!(contents(&engine.topic("events")?.partition(1)?).await?, "abc");
        engine.close().await
    });
}

/// Only has to compile: most findings need files that are not Kafka's, and may change.
fn _finding_fields(finding: Finding) {
    match finding {
        Finding::Damage { cause, .. } => drop::<Error>(cause),
        Finding::BadIndexes { path, .. }
        | Finding::BadMetadata { path, .. }
        | Finding::StrayPartition { path, .. } => drop::<PathBuf>(path),
        Finding::UnfinishedWrite { path, position, .. } => drop::<(PathBuf, u64)>((path, position)),
        Finding::Incomplete { path, cause, .. } => drop::<(PathBuf, Error)>((path, cause)),
        _ => {}
    }
}

/// Only has to compile, for the same reason.
fn _recovery_event_fields(event: RecoveryEvent) {
    match event {
        RecoveryEvent::TornTailCut { path, position, bytes, kept_in, .. } => {
            drop::<(PathBuf, u64, u64, PathBuf)>((path, position, bytes, kept_in))
        }
        RecoveryEvent::TornTailIgnored { path, position, .. } => {
            drop::<(PathBuf, u64)>((path, position))
        }
        RecoveryEvent::IndexesRebuilt { path, .. }
        | RecoveryEvent::MetadataIgnored { path, .. }
        | RecoveryEvent::StrayPartition { path, .. } => drop::<PathBuf>(path),
        RecoveryEvent::PartitionImpaired { path, cause, .. } => {
            drop::<(PathBuf, Error)>((path, cause))
        }
        _ => {}
    }
}
