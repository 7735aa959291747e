//! A Kafka broker that stopped at each step of replacing two segments by their compacted form.

use std::fs;

use uringlog::{Engine, Partition, Seek};

use crate::support::disk::{base_offsets, fingerprint, segment_file};
use crate::support::encode::encode_batch;
use crate::support::entry::{Entry, append, drain, numbered, reader};
use crate::support::site::{TOPIC, close, on_every_setup};

fn first_partition(engine: &Engine) -> Partition {
    engine.topic(TOPIC).unwrap().partition(0).unwrap()
}

#[test]
fn the_log_is_as_the_broker_would_load_it_whether_or_not_it_may_be_changed() {
    // The first old segment's name, the second's, the new one's and its index's.
    let steps = [
        (["log", "log", "log.cleaned", "index.cleaned"], false),
        (["log", "log", "log.swap", "index.cleaned"], false),
        (["log", "log", "log.swap", "index.swap"], true),
        (["log.deleted", "log", "log.swap", "index.swap"], true),
        (["log.deleted", "log.deleted", "log.swap", "index.swap"], true),
        (["log.deleted", "log.deleted", "log", "index.swap"], true),
    ];
    on_every_setup(move |site| {
        for (step, ([first, second, new, index], is_swapped)) in steps.into_iter().enumerate() {
            let site = site.beside(&step.to_string());
            let (dir, batch) = (site.log_dir(), |from, to| encode_batch(from, &numbered(from..to)));
            fs::create_dir_all(&dir).unwrap();
            let compacted = [batch(2, 3), batch(6, 7)].concat();
            for (base, extension, bytes) in [
                (0, first, batch(0, 4)),
                (4, second, batch(4, 8)),
                (8, "log", batch(8, 9)),
                (0, new, compacted),
                (0, index, vec![]),
            ] {
                fs::write(segment_file(&dir, base, extension), bytes).unwrap();
            }
            let offsets = if is_swapped { vec![2, 6, 8] } else { Vec::from_iter(0..9) };
            let expected = Vec::from_iter(offsets.into_iter().map(|it| (it, Entry::numbered(it))));
            let read =
                |engine: &Engine| drain(&mut reader(&first_partition(engine), Seek::Earliest));

            let before = fingerprint(&site.dir);
            assert_eq!(
                read(&Engine::open_read_only(&site.dir, site.config()).unwrap()),
                expected,
                "{step}"
            );
            assert_eq!(fingerprint(&site.dir), before);
            let engine = site.open();
            assert_eq!(read(&engine), expected, "{step}");
            assert_eq!(append(&first_partition(&engine), &Entry::numbered(9)).offset, 9);
            close(&engine);
            assert_eq!(base_offsets(&dir), if is_swapped { &[0, 8][..] } else { &[0, 4, 8] });
        }
    });
}
