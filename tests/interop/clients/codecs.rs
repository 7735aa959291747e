//! Keys, headers and every codec, from each client to each other and to the library.

use uringlog::Wait;

use crate::client::{CLIENTS, Client};
use crate::endpoint::Endpoint;
use crate::process::run;
use crate::support::disk::segments;
use crate::support::encode::at;
use crate::support::entry::{Entry, replay};

/// In the order of their numbers in a batch's attributes.
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const RECORDS_EACH: usize = 200;

fn line(entry: &Entry) -> String {
    let text = |bytes: &Option<Vec<u8>>| String::from_utf8(bytes.clone().unwrap()).unwrap();
    let [(name, content)] = &entry.headers[..] else { panic!("{entry:?}") };
    format!("{name}:{}\t{}\t{}\n", text(content), text(&entry.key), text(&entry.value))
}

#[test]
#[ignore = "needs Java, Maven, kcat and Python"]
fn every_client_reads_what_every_client_wrote_in_every_codec() {
    let mut endpoint = Endpoint::started(&[]);
    let (mut expected, mut origins) = (String::new(), Vec::new());
    for client in CLIENTS {
        for codec in CODECS {
            // librdkafka sends a batch as it is unless the codec shrinks it.
            let record = |n| (format!("{codec}-{n}"), format!("value {n} ").repeat(50));
            let (input, printed) = client.lines((0..RECORDS_EACH).map(record));
            let mut producer = client.producer(&endpoint.address, "t");
            match client {
                Client::Java => producer.args(["--compression-codec", codec]),
                _ => producer.arg(format!("-Xcompression.type={codec}")),
            };
            run(&mut producer, &input);
            expected += &printed;
            origins.extend([(client, codec); RECORDS_EACH]);
        }
    }

    for client in CLIENTS {
        let group = format!("{client:?}");
        let read =
            client.read(client.consumer(&endpoint.address, "t", &group, Some(origins.len())));
        let difference = read.lines().zip(expected.lines()).find(|(a, b)| a != b);
        assert!(read == expected, "{client:?}: {difference:?}");
    }
    endpoint.stop();

    for segment in segments(&endpoint.dir().join("t-0")) {
        for batch in segment.batches() {
            let stored = CODECS[usize::from(batch.bytes[at::ATTRIBUTES + 1] & 0b111)];
            let (client, sent) = origins[batch.offsets.start as usize];
            assert_eq!(stored, sent, "{client:?}, offsets {:?}", batch.offsets);
        }
    }
    let engine = endpoint.embed();
    let entries = replay(&engine.topic("t").unwrap().partition(0).unwrap());
    assert!(String::from_iter(entries.iter().map(line)) == expected);
    engine.close().wait().unwrap();
}
