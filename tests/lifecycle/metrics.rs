//! Statistics by topic, their differences, and their export.

use std::time::Duration;

use uringlog::{Seek, Wait};

use crate::kit::small;
use crate::support::entry::{append_each, drain, numbered, reader};
use crate::support::site::{TOPIC, on_every_setup};

#[test]
fn a_difference_has_only_what_happened_between_its_snapshots() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..7));
        let before = engine.stats();
        append_each(&partition, &numbered(7..12));
        drain(&mut reader(&partition, Seek::Offset(2)));
        partition.fetch(0).wait().unwrap().unwrap();
        let after = engine.stats();

        let since = after.since(&before);
        let (topic, latency) = (&since.topics[TOPIC], &since.append_latency);
        assert_eq!((since.records, since.bytes, topic.records, topic.bytes), (5, 500, 5, 500));
        assert_eq!(
            (topic.records_read, topic.bytes_read, topic.offsets[&0].clone()),
            (11, 1100, 0..12)
        );
        assert_eq!(latency.sum() + before.append_latency.sum(), after.append_latency.sum());
        assert_eq!((latency.count(), latency.mean()), (5, latency.sum() / 5));
        assert_eq!(
            [Duration::ZERO, latency.max(), Duration::MAX].map(|it| latency.count_up_to(it)),
            [0, 5, 5]
        );
        assert_eq!(before.since(&after).append_latency.count(), 7);
    });
}

#[cfg(feature = "metrics")]
#[test]
fn the_exports_have_the_figures_and_keep_a_groups_name_as_text() {
    use hdrhistogram::serialization::Deserializer;

    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..7));
        let group = engine.group("a\"} 1\n\\").unwrap();
        group.commit(&[crate::kit::commit_at(&partition, 3)]).wait().unwrap();
        let stats = engine.stats_with_lag().wait().unwrap();
        let page = stats.to_prometheus();
        for line in [
            r#"uringlog_topic_records_total{topic="events"} 7"#,
            r#"uringlog_end_offset{topic="events",partition="0"} 7"#,
            r#"uringlog_append_seconds_bucket{le="+Inf"} 8"#,
            r#"uringlog_stage_sync_seconds_bucket{le="+Inf"} 8"#,
            r#"uringlog_group_lag{group="a\"} 1\n\\",topic="events",partition="0"} 4"#,
        ] {
            assert!(page.lines().any(|it| it == line), "{line} in {page}");
        }
        assert!(page.ends_with("# EOF\n"));
        let encoded = stats.append_latency.to_hdr_histogram();
        let decoded = Deserializer::new().deserialize::<u64, _>(&mut &encoded[..]).unwrap();
        assert_eq!(
            (decoded.len(), decoded.max()),
            (8, stats.append_latency.max().as_nanos() as u64)
        );
    });
}
