//! Batch headers, records and their headers, as a read and as an encoded append parse them.
#![no_main]

use libfuzzer_sys::fuzz_target;
use uringlog::internals::{
    BatchHeader, HEADER_LEN, Offset, compress, plain_form, retain, set_checksum, store_encoded,
    store_records,
};
use uringlog::{Compression, Error, Header, Record};

const BASE_OFFSET: u64 = 1 << 40;

#[derive(Debug, PartialEq)]
struct Content<'a> {
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: Vec<Header<'a>>,
}

fuzz_target!(|bytes: &[u8]| {
    check(bytes);
    // Mutation alone would seldom get past the length and the checksum.
    if bytes.len() >= HEADER_LEN {
        let mut sealed = bytes.to_vec();
        sealed[8..12].copy_from_slice(&(bytes.len() as u32 - 12).to_be_bytes());
        sealed[16] = 2;
        set_checksum(&mut sealed);
        check(&sealed);
    }
});

/// The same batch, uncompressed.
fn expand(bytes: &[u8]) -> Option<Vec<u8>> {
    let header = BatchHeader::parse(bytes).ok()?;
    header.verify(bytes).ok()?;
    let mut plain = plain_form(&header, &bytes[..header.len], 1 << 20).ok()?.1.into_owned();
    set_checksum(&mut plain);
    Some(plain)
}

fn check(bytes: &[u8]) {
    let plain = expand(bytes).unwrap_or_default();
    let parsed = read(&plain);
    match store_encoded(bytes, BASE_OFFSET) {
        Ok(stored) => {
            let (_, contents) = parsed.as_ref().expect("an append took what a read refuses");
            assert_eq!(BatchHeader::parse(bytes).unwrap().len, bytes.len());
            assert_stores(&expand(&stored).unwrap(), contents);
        }
        Err(
            Error::InvalidRecord { .. }
            | Error::InvalidTimestamp { .. }
            | Error::ExpandsTooFar { .. },
        ) => {}
        Err(other) => panic!("{other}"),
    }
    if let Some((header, contents)) = parsed {
        encode_again(&contents);
        rewrite(&header, &plain, &contents);
    }
}

/// As compaction does: every other record stays, under a delete horizon and in some codec.
fn rewrite(header: &BatchHeader, plain: &[u8], contents: &[Content<'_>]) {
    let kept: Vec<_> = (0..contents.len()).map(|n| n % 2 == 0).collect();
    let codec = [Compression::Gzip, Compression::Snappy, Compression::Lz4][plain.len() % 3];
    let mut stored = compress(&retain(header, plain, &kept, Some(1 << 41)), codec).unwrap();
    set_checksum(&mut stored);
    assert!(read(&expand(&stored).unwrap()).unwrap().1.iter().eq(contents.iter().step_by(2)));
}

/// Makes the checks that a reader makes.
fn read(bytes: &[u8]) -> Option<(BatchHeader, Vec<Content<'_>>)> {
    let header = BatchHeader::parse(bytes).ok()?;
    assert!(header.len >= HEADER_LEN);
    assert!(header.base_offset <= header.last_offset && header.next_offset() <= Offset::LIMIT);
    header.verify(bytes).ok()?;
    assert_eq!(crc32c::crc32c(&bytes[21..header.len]).to_be_bytes(), bytes[17..21]);
    header.check_records(bytes).ok()?;

    let offsets: Vec<_> = header.records(bytes).map(|record| Offset(record.offset())).collect();
    assert_eq!(offsets.len(), header.record_count as usize);
    assert!(offsets.is_sorted_by(|a, b| a < b));
    assert!(offsets.iter().all(|at| (header.base_offset..=header.last_offset).contains(at)));

    let contents = header.records(bytes).map(|record| Content {
        timestamp: record.timestamp(),
        key: record.key(),
        value: record.value(),
        headers: record.headers().collect(),
    });
    Some((header, contents.collect()))
}

fn assert_stores(stored: &[u8], expected: &[Content<'_>]) {
    let (header, contents) = read(stored).expect("a stored batch cannot be read");
    assert_eq!(contents, expected);
    assert_eq!(header.len, stored.len());
    assert_eq!(header.base_offset, Offset(BASE_OFFSET));
    assert_eq!(header.next_offset(), Offset(BASE_OFFSET) + expected.len() as u64);
    assert_eq!(Some(header.max_timestamp), expected.iter().map(|it| it.timestamp).max());
}

fn encode_again(contents: &[Content<'_>]) {
    let records = contents.iter().map(|content| {
        let record = content.value.map_or_else(Record::null, Record::new);
        let record = content.key.map_or(record, |key| record.key(key));
        record.timestamp(content.timestamp).headers(&content.headers)
    });
    let stored = store_records(&records.collect::<Vec<_>>(), BASE_OFFSET);
    let is_valid = !contents.is_empty() && contents.iter().all(|it| it.timestamp >= -1);
    assert_eq!(stored.is_ok(), is_valid);
    if let Ok(stored) = stored {
        assert_stores(&stored, contents);
        assert_eq!(store_encoded(&stored, BASE_OFFSET).unwrap(), stored);
    }
}
