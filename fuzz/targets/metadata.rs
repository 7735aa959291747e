//! Marks, summaries, text files, file names and settings. Whatever parses must survive a round
//! trip.
#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use uringlog::internals::{
    FormatVersion, Loss, Mark, SegmentFile, Summary, Truncation, decode_text_file,
    encode_text_file, parse_partition_dir, parse_topic_file, partition_dir, topic_file,
};
use uringlog::{Error, TopicConfig};

const MARK_LEN: usize = 108;
const PLAN_LEN: usize = 44;

// Each file is tried as it is, and with the frame and checksum that mutation would seldom find.
fuzz_target!(|bytes: &[u8]| {
    check_mark(bytes);
    let (first, second) = bytes.split_at(bytes.len() / 2);
    let slots = [first, second].map(|fields| framed(b"ULMK", fields, MARK_LEN, Mark::FILE_LEN / 2));
    check_mark(&slots.concat());

    check_summary(bytes);
    check_summary(&framed(b"ULSM", bytes, Summary::FILE_LEN, Summary::FILE_LEN));

    let plan = [&framed(b"ULTR", first, PLAN_LEN, PLAN_LEN), second].concat();
    if let Ok(again) = Truncation::decode(&plan).map(|decoded| decoded.encode()) {
        assert!(is_written_back_as(&plan, &again, PLAN_LEN));
        assert_eq!(&again[PLAN_LEN..], second);
    }

    check_text_file(bytes);
    let loss = [b"version=1\nfound=", first, b"\nepochs.raised=", second].concat();
    for body in [bytes, &[b"version=1\n", bytes].concat(), &loss] {
        let checksum = format!("crc32c={:08x}\n", crc32c::crc32c(body));
        check_text_file(&[body, checksum.as_bytes()].concat());
    }

    if let Ok(text) = str::from_utf8(bytes) {
        check_name(text);
        check_name(&format!("{text:0>24}"));
        let (name, value) = text.split_once('=').unwrap_or(("", text));
        check_setting(name, value);
        TopicConfig::default().settings().for_each(|(name, _)| check_setting(name, text));
    }
});

/// A record of `len` bytes, padded to `room`. The version is the first four bytes of `rest`.
fn framed(tag: &[u8], rest: &[u8], len: usize, room: usize) -> Vec<u8> {
    let mut bytes = [tag, rest].concat();
    bytes.resize(len - 4, 0);
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes.resize(room, 0);
    bytes
}

/// A frame of version 2 is written back as version 1, so only its fields must be the same.
fn is_written_back_as(stored: &[u8], again: &[u8], len: usize) -> bool {
    let is_version_2 = stored.get(4..8) == Some(&2_u32.to_be_bytes());
    let compared = if is_version_2 { 8..len - 4 } else { 0..len };
    stored.get(compared.clone()) == Some(&again[compared])
}

fn check_mark(bytes: &[u8]) {
    let Ok(mark) = Mark::decode_file(bytes) else { return };
    let slot = mark.encode_slot();
    assert!(
        bytes.chunks(Mark::FILE_LEN / 2).any(|stored| is_written_back_as(stored, &slot, MARK_LEN))
    );
    assert_eq!(Mark::decode_file(&mark.encode_file()), Ok(mark));
    assert!(mark.start_offset.max(mark.durable.segment) <= mark.durable.offset);
}

fn check_summary(bytes: &[u8]) {
    let Ok(summary) = Summary::decode(bytes) else { return };
    assert!(is_written_back_as(bytes, &summary.encode(), Summary::FILE_LEN));
    assert!(summary.extent.end.segment <= summary.extent.end.offset);
}

fn check_text_file(bytes: &[u8]) {
    if let Ok(loss) = Loss::decode(bytes) {
        assert_eq!(Loss::decode(&loss.encode()), Ok(loss));
    }
    let Ok(entries) = decode_text_file(bytes) else { return };
    // A carriage return that ends a value would be read back as part of the line's end.
    if !bytes.contains(&b'\r') {
        let again = encode_text_file(
            FormatVersion::V1,
            entries.iter().map(|&(name, value)| (name, value.into())),
        );
        assert_eq!(decode_text_file(&again), Ok(entries));
    }
    let mut flipped = bytes.to_vec();
    flipped[bytes.len() / 2] ^= 1;
    assert!(decode_text_file(&flipped).is_err());
}

/// If two names meant the same thing, the engine would list one file and open another.
fn check_name(name: &str) {
    let here = Path::new("");
    let rebuilt = [
        SegmentFile::parse(name).map(|(base_offset, kind)| kind.path(here, base_offset)),
        parse_topic_file(name).map(|topic| topic_file(here, topic)),
        parse_partition_dir(name).map(|(topic, number)| partition_dir(here, topic, number)),
    ];
    for path in rebuilt.into_iter().flatten() {
        assert_eq!(path.as_os_str(), name);
        assert!(!name.contains(['/', '\0']));
    }
}

fn check_setting(name: &str, value: &str) {
    let default = TopicConfig::default();
    match default.clone().set(name, value) {
        Ok(config) => {
            let shown = config.get(name).unwrap();
            let given = value.trim();
            // Ratios are rounded, words have synonyms and can come in any order, and in text `007` is no number.
            if let Ok(number) = given.parse::<i64>()
                && !["retention.groups", "endpoint.settings"].contains(&name)
            {
                assert_eq!(shown, number.to_string());
            }
            let mut pairs = config.settings().zip(default.settings());
            assert!(pairs.all(|(new, old)| new == old || new.0 == name));
            assert_eq!(default.set(name, &shown).unwrap(), config);
        }
        Err(Error::UnknownSetting { .. }) => assert_eq!(default.get(name), None),
        Err(Error::InvalidSetting { name: blamed, .. }) => assert_eq!(blamed, name),
        Err(other) => panic!("{other}"),
    }
}
