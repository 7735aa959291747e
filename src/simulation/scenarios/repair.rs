//! Random damage, and repairs that are themselves interrupted.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::rig::{Rig, append, log_dir, read_all, rigs, segment_file};
use crate::format::names::{MARK_FILE, SegmentFile};
use crate::io::sim::Fault;
use crate::{Finding, Inspection};

const RECORDS: u64 = 45;
const PER_SEGMENT: u64 = 10;
const BATCH_LEN: usize = 390;

/// Does one thing to one file, and gives the offsets that it takes away.
fn damage(rig: &Rig, rng: &mut Rng, base: u64) -> Vec<u64> {
    let kind = if rng.u8(..4) > 0 { SegmentFile::Log } else { SegmentFile::ALL[rng.usize(1..4)] };
    let (path, mut machine) = (segment_file(kind, base), rig.machine());
    let mut bytes = machine.contents(&path).unwrap();
    let (len, at) = (bytes.len(), rng.usize(..bytes.len()));
    let hit = match rng.u8(..6) {
        5 => {
            machine.spoil_block(&path, 0);
            0..len
        }
        0 => {
            machine.tamper(&path, None);
            0..len
        }
        way => {
            let end = len.min(at + rng.usize(1..1000));
            let hit = match way {
                1 => at / BATCH_LEN * BATCH_LEN..len,
                2 => at..len,
                _ => at..end.max(at + 5).min(len),
            };
            if way < 3 {
                bytes.truncate(hit.start);
            } else {
                bytes[hit.clone()].iter_mut().for_each(|byte| *byte = !*byte);
            }
            machine.tamper(&path, Some(bytes));
            hit
        }
    };
    let batches = (hit.start / BATCH_LEN) as u64..hit.end.div_ceil(BATCH_LEN) as u64;
    batches.filter(|_| kind == SegmentFile::Log).map(|batch| base + batch).collect()
}

fn verify(rig: &Rig) -> Inspection {
    let report = rig.run(rig.launch(&rig.config, 1).verify()).unwrap();
    rig.kill();
    report
}

#[test]
fn repair_keeps_every_intact_record_at_its_offset_however_it_is_interrupted() {
    for (seed, rig) in (0..).zip(rigs(0..200)) {
        let rng = &mut Rng::with_seed(seed);
        rig.fill(RECORDS);
        assert_eq!(verify(&rig).bytes, RECORDS * BATCH_LEN as u64);

        let count = rng.usize(1..4);
        let bases = rng.choose_multiple((0..RECORDS).step_by(PER_SEGMENT as usize), count);
        let lost: BTreeSet<_> = bases.iter().flat_map(|&base| damage(&rig, rng, base)).collect();
        // Without the mark, the last segment's summary is the only record of the log's end.
        if rng.u8(..5) == 0 && !bases.contains(&40) {
            rig.machine().tamper(&log_dir().join(MARK_FILE), None);
        }
        let found = verify(&rig);
        let names_damage =
            found.findings.iter().any(|finding| matches!(finding, Finding::Damage { .. }));
        assert_eq!(
            (names_damage, found.records),
            (!lost.is_empty(), RECORDS - lost.len() as u64),
            "seed {seed}: {found:?}"
        );

        for _ in 0..3 {
            let chance = [0.0, 0.02][rng.usize(..2)];
            rig.machine().plan = Some(Box::new(move |op, rng| {
                (rng.f64() < chance).then(|| Fault::random(op, rng)).flatten()
            }));
            drop(rig.run_for(rng.u64(..300), rig.launch(&rig.config, 1).repair()));
            if rng.bool() { rig.kill() } else { rig.cut_power() }
        }
        rig.heal();
        rig.run(rig.launch(&rig.config, 1).repair()).unwrap();
        rig.cut_power();

        let after = verify(&rig);
        assert!(after.findings.is_empty(), "seed {seed}: {after:?}");
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, RECORDS..RECORDS + 1)).unwrap();
        let expected: Vec<_> =
            (0..=RECORDS).filter(|n| !lost.contains(n)).map(|n| (n, n)).collect();
        assert_eq!(rig.run(read_all(&partition)).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn repair_replaces_a_mark_with_an_unreadable_block_and_keeps_what_it_says() {
    for (slot, rig) in [0, 0, 1, 1].into_iter().zip(rigs(0..2)) {
        rig.fill(RECORDS);
        let (engine, partition) = rig.open();
        rig.run(partition.truncate_from(RECORDS - 2)).unwrap();
        rig.run(partition.truncate_before(3)).unwrap();
        rig.run(engine.close()).unwrap();
        rig.cut_power();
        let mark = log_dir().join(MARK_FILE);
        rig.machine().spoil_block(&mark, slot * 4096);

        for report in [verify(&rig), rig.run(rig.launch(&rig.config, 1).repair()).unwrap()] {
            assert!(
                matches!(&report.findings[..], [Finding::BadMetadata { path }] if *path == mark),
                "{report:?}"
            );
        }
        rig.cut_power();
        let (_engine, partition) = rig.open();
        assert_eq!((partition.offsets().unwrap(), partition.epoch()), (3..RECORDS - 2, 1));
        rig.run(append(&partition, 0..1)).unwrap();
    }
}
