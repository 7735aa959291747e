//! Journal files. Whatever the entries say, decoding them ends without a panic.
#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use uringlog::internals::{FIRST_FRAME, FRAME_HEADER_LEN, FileHeader, FilePosition, Frame};

const SALT: u64 = 7;

// The input is tried as a file, and as entries under the checksums that mutation would seldom find.
fuzz_target!(|bytes: &[u8]| {
    dump(bytes);
    let mut frame = [&[0; FRAME_HEADER_LEN], bytes].concat();
    Frame::seal(&mut frame, SALT, FIRST_FRAME, FilePosition::ZERO);
    assert!(Frame::parse(&frame, SALT + 1, FIRST_FRAME).is_err());
    if let Ok(parsed) = Frame::parse(&frame, SALT, FIRST_FRAME) {
        let (mut again, mut len) = (vec![0; bytes.len()], 0);
        for entry in parsed.entries() {
            assert!(!entry.partition.contains(['/', '\0']));
            len += entry.encode(&mut again[len..]);
        }
        assert_eq!(again, bytes);
    }

    let mut file = vec![0; FIRST_FRAME.index()];
    let end = FIRST_FRAME + frame.len() as u64;
    FileHeader { salt: SALT, previous_salt: 0, end }.encode(&mut file);
    dump(&[file, frame].concat());
});

fn dump(file: &[u8]) {
    let items = uringlog::unstable_dump::dump(Path::new("0.journal"), file).unwrap();
    assert!(items.take(file.len() + 2).count() <= file.len() + 1, "the dump does not end");
}
