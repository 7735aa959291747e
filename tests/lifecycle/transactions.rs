//! Reading committed records past more markers than a reader keeps in mind.

use std::fs;

use uringlog::{Isolation, Seek};

use crate::kit::small;
use crate::support::disk::segment_file;
use crate::support::encode::{at, encode_batch, overwrite, seal};
use crate::support::entry::{Entry, drain, reader};
use crate::support::site::on_every_setup;

/// A producer's record, or with `commits` its marker.
fn batch(offset: u64, producer: i64, commits: Option<bool>) -> Vec<u8> {
    let key = commits.map(|commits| vec![0, 0, 0, commits.into()]);
    let mut batch = encode_batch(offset, &[Entry { key, ..Entry::numbered(offset) }]);
    batch[at::ATTRIBUTES + 1] = if commits.is_some() { 0x30 } else { 0x10 };
    overwrite(&mut batch, 43, &producer.to_be_bytes());
    seal(&mut batch);
    batch
}

#[test]
fn a_long_transaction_among_many_short_ones_is_decided_and_so_are_they() {
    const SHORT: u64 = 70_000;
    on_every_setup(|site| {
        let short = (0..SHORT)
            .flat_map(|n| [batch(2 * n + 1, 2, None), batch(2 * n + 2, 2, Some(n % 3 == 0))]);
        let log = [batch(0, 1, None)].into_iter().chain(short).chain([batch(
            2 * SHORT + 1,
            1,
            Some(true),
        )]);
        fs::write(
            segment_file(&site.vacant_log_dir(small()), 0, "log"),
            Vec::from_iter(log).concat(),
        )
        .unwrap();
        let (_engine, partition) = site.reopen_log();
        let read = drain(&mut reader(&partition, Seek::Earliest).isolation(Isolation::Committed));
        assert!(
            read.into_iter()
                .map(|(offset, _)| offset)
                .eq([0].into_iter().chain((1..2 * SHORT).step_by(6)))
        );
    });
}
