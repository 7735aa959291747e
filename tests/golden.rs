//! Agreement with partition directories that Apache Kafka's own classes wrote.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use uringlog::{
    Engine, EngineConfig, Error, Finding, Isolation, Partition, Record, Seek, TopicConfig, Wait,
};

use support::disk::{self, Segment, copy_tree};
use support::encode::{at, overwrite};
use support::entry::{Entry, append_batches, drain, fetch, first_offset, reader};
use support::site::{Site, close, on_every_setup, topic};
use support::waiting::eventually;

/// Written from offset 0 in one run, a batch at a time, with no roll on demand.
const REPRODUCIBLE: &[&str] = &[
    "index-boundary",
    "index-dense",
    "plain",
    "record-shapes",
    "roll-index-full",
    "roll-segment-ms",
    "timestamps-none",
    "timestamps-unordered",
];

/// Appends alone give these cases' batches, but not their segments or indexes.
const SAME_BATCHES: &[&str] = &["follower-appends", "restarted", "timestamps-some-missing"];

fn all_cases() -> impl Iterator<Item = Case> {
    let mut names = disk::file_names(&golden_file(""));
    names.retain(|name| golden_file(name).is_dir());
    assert!(names.len() > 25);
    names.into_iter().map(|name| Case::load(name.leak()))
}

fn golden_file(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/kafka-golden");
    assert!(path.is_dir(), "{} is missing", path.display());
    path.join(name)
}

fn json_lines(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert!(!lines.is_empty(), "{} is empty", path.display());
    lines
}

fn bytes_or_null(base64: &Value) -> Option<Vec<u8>> {
    Some(BASE64_STANDARD.decode(base64.as_str()?).unwrap())
}

fn parse_record(json: &Value) -> (u64, Entry) {
    let headers = json["headers"].as_array().unwrap().iter().map(|header| {
        let name = header["key"].as_str().unwrap().to_owned();
        (name, bytes_or_null(&header["value"]))
    });
    let entry = Entry {
        timestamp: json["timestamp"].as_i64().unwrap(),
        key: bytes_or_null(&json["key"]),
        value: bytes_or_null(&json["value"]),
        headers: headers.collect(),
    };
    (json["offset"].as_u64().unwrap(), entry)
}

struct Case {
    name: &'static str,
    dir: PathBuf,
    config: Value,
    records: BTreeMap<u64, Entry>,
    lookups: Vec<Value>,
}

impl Case {
    fn load(name: &'static str) -> Case {
        let dir = golden_file(name);
        let config = fs::read_to_string(dir.join("config.json")).unwrap();
        let records = json_lines(&dir.join("records.jsonl"));
        Case {
            name,
            config: config.parse().unwrap(),
            records: records.iter().map(parse_record).collect(),
            lookups: json_lines(&dir.join("lookups.jsonl")),
            dir,
        }
    }

    fn number(&self, name: &str) -> u64 {
        self.config[name].as_u64().unwrap()
    }

    fn topic(&self) -> &str {
        self.config["topic"].as_str().unwrap()
    }

    fn partition_dir(&self) -> PathBuf {
        let name = format!("{}-{}", self.topic(), self.number("partition"));
        self.dir.join(name)
    }

    fn settings(&self) -> TopicConfig {
        let names = ["index.interval.bytes", "segment.bytes", "segment.index.bytes", "segment.ms"];
        let set = |config: TopicConfig, name| config.set(name, &self.number(name).to_string());
        names.into_iter().try_fold(TopicConfig::default().retention(None), set).unwrap()
    }

    /// Kafka's segments, with leader epoch 0 in every batch as the engine writes it.
    fn segments(&self) -> Vec<Segment> {
        let mut segments = disk::segments(&self.partition_dir());
        for segment in &mut segments {
            let positions: Vec<u64> = segment.batches().iter().map(|it| it.position).collect();
            for position in positions {
                let epoch = position as usize + at::LEADER_EPOCH;
                overwrite(&mut segment.log, epoch, &[0; 4]);
            }
        }
        segments
    }

    /// Opens a copy of Kafka's whole log directory.
    fn open(&self, site: &Site) -> (Engine, Partition) {
        let site = site.beside(self.name);
        copy_tree(&self.dir, &site.dir);
        let engine = site.open();
        let topic = engine.topic(self.topic()).unwrap();
        let partition = topic.partition(self.number("partition") as u32).unwrap();
        (engine, partition)
    }

    fn check_lookup(&self, partition: &Partition, lookup: &Value) {
        let seek = match lookup["offset"].as_u64() {
            Some(offset) => Seek::Offset(offset),
            None => Seek::Timestamp(lookup["timestamp"].as_i64().unwrap()),
        };
        let query = format!("{}: {lookup}", self.name);
        if lookup["out_of_range"] == true {
            let refusal = partition.reader(seek).wait().err();
            let out_of_range = matches!(refusal, Some(Error::OffsetOutOfRange { .. }));
            assert!(out_of_range, "{query}: {refusal:?}");
        } else {
            let expected = lookup["first_offset"].as_u64();
            assert_eq!(first_offset(partition, seek), expected, "{query}");
        }
    }

    /// The files that `write` leaves in a new partition with this case's settings.
    fn rewrite(&self, site: &Site, write: impl Fn(&Partition)) -> Vec<Segment> {
        let site = site.beside(self.name);
        // Kafka has no roll timer, so a run slow enough for ours to fire shows nothing.
        let segment_age = Duration::from_millis(self.number("segment.ms"));
        eventually("a run ends before the roll timer is due", || {
            if site.dir.exists() {
                fs::remove_dir_all(&site.dir).unwrap();
            }
            let start = Instant::now();
            let (engine, partition) = site.open_log(self.settings());
            write(&partition);
            close(&engine);
            start.elapsed() < segment_age
        });
        site.segments()
    }

    /// Appends the records, grouped into batches as Kafka's were.
    fn append_records(&self, partition: &Partition) {
        let entries: Vec<Entry> = self.records.values().cloned().collect();
        let segments = self.segments();
        let batches = segments.iter().flat_map(Segment::batches);
        let slices = batches.map(|it| &entries[it.offsets.start as usize..it.offsets.end as usize]);
        append_batches(partition, slices);
    }

    fn assert_same_files(&self, ours: &[Segment]) {
        let kafkas = self.segments();
        let names = |list: &[Segment]| Vec::from_iter(list.iter().map(|it| it.base_offset));
        assert_eq!(names(ours), names(&kafkas), "{}", self.name);
        for (ours, kafkas) in ours.iter().zip(&kafkas) {
            assert!(ours.log == kafkas.log, "{}: {}.log", self.name, ours.base_offset);
            self.assert_same_indexes(ours, kafkas);
        }
    }

    /// Entries decode every byte, so equal entries are equal files.
    fn assert_same_indexes(&self, ours: &Segment, kafkas: &Segment) {
        let place = format!("{}: segment {}", self.name, kafkas.base_offset);
        assert_eq!(ours.index_entries(), kafkas.index_entries(), "{place}");
        assert_eq!(ours.time_entries(), kafkas.time_entries(), "{place}");
    }
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn kafkas_directories_give_their_records() {
    on_every_setup(|site| {
        for case in all_cases() {
            let (_engine, partition) = case.open(site);
            let offsets = case.number("log_start_offset")..case.number("log_end_offset");
            assert_eq!(partition.offsets().unwrap(), offsets, "{}", case.name);
            let read = drain(&mut reader(&partition, Seek::Earliest));
            assert_eq!(read, Vec::from_iter(case.records.clone()), "{}", case.name);

            // One past each record is the next record, or the start of a gap.
            let probes = case.records.keys().map(|offset| offset + 1);
            for offset in probes.filter(|offset| offsets.contains(offset)) {
                let fetched = fetch(&partition, offset);
                assert_eq!(fetched.as_ref(), case.records.get(&offset), "{}", case.name);
            }
        }
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn lookups_answer_as_kafka_does() {
    on_every_setup(|site| {
        for case in all_cases() {
            let (_engine, partition) = case.open(site);
            for lookup in &case.lookups {
                case.check_lookup(&partition, lookup);
            }
        }
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn kafkas_directories_can_be_read_in_place() {
    for case in all_cases() {
        let before = disk::fingerprint(&case.dir);
        let engine = Engine::open_read_only(&case.dir, EngineConfig::default()).unwrap();
        let topic = engine.topic(case.topic()).unwrap();
        let partition = topic.partition(case.number("partition") as u32).unwrap();
        let read = drain(&mut reader(&partition, Seek::Earliest));
        assert!(read == Vec::from_iter(case.records.clone()), "{}", case.name);
        case.lookups.iter().for_each(|lookup| case.check_lookup(&partition, lookup));
        close(&engine);
        assert_eq!(disk::fingerprint(&case.dir), before);
    }
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn our_codecs_start_as_kafkas_do() {
    on_every_setup(|site| {
        // The magic, and the flags that Kafka's readers insist on.
        for (name, framing_len) in
            [("codec-gzip", 4), ("codec-snappy", 16), ("codec-lz4", 7), ("codec-zstd", 4)]
        {
            let case = Case::load(name);
            let ours = case.rewrite(site, |log| {
                let config = log.topic().config().set("compression.type", &name[6..]).unwrap();
                log.topic().reconfigure(config).wait().unwrap();
                case.append_records(log)
            });
            let framing = |segments: &[Segment]| {
                let first = segments[0].batches().into_iter().find(|it| it.compressed).unwrap();
                first.bytes[at::RECORDS..][..framing_len].to_vec()
            };
            assert_eq!(framing(&ours), framing(&case.segments()), "{name}");
        }
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn rebuilt_indexes_equal_kafkas_byte_for_byte() {
    on_every_setup(|site| {
        let mut compared = 0;
        // The tests' own parser knows only whole batches of format 2.
        let is_whole =
            |case: &Case| !case.name.starts_with("legacy") && !case.name.starts_with("unclean");
        for case in all_cases().filter(is_whole) {
            let site = site.beside(case.name);
            let dir = site.vacant_log_dir(case.settings());
            let kafkas = case.segments();
            for segment in &kafkas {
                let path = disk::segment_file(&dir, segment.base_offset, "log");
                fs::write(path, &segment.log).unwrap();
            }
            close(&site.reopen_log().0);

            let ours = site.segments();
            for (number, kafkas) in kafkas.iter().enumerate() {
                assert!(ours[number].log == kafkas.log, "{}: a log changed", case.name);
                if case.config["segments"][number]["indexes_equal_rebuild"] == true {
                    case.assert_same_indexes(&ours[number], kafkas);
                    compared += 1;
                }
            }
        }
        assert_eq!(compared, 63);
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn appending_kafkas_batches_gives_kafkas_files() {
    on_every_setup(|site| {
        for case in REPRODUCIBLE.iter().copied().map(Case::load) {
            let originals = disk::segments(&case.partition_dir());
            let ours = case.rewrite(site, |partition| {
                let mut producer = partition.producer();
                for batch in originals.iter().flat_map(Segment::batches) {
                    producer.send_encoded(batch.bytes).wait().unwrap();
                }
            });
            case.assert_same_files(&ours);
        }
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn appending_kafkas_records_gives_kafkas_bytes() {
    on_every_setup(|site| {
        for case in REPRODUCIBLE.iter().copied().map(Case::load) {
            case.assert_same_files(&case.rewrite(site, |log| case.append_records(log)));
        }
        let joined = |list: Vec<Segment>| Vec::from_iter(list.into_iter().flat_map(|it| it.log));
        for case in SAME_BATCHES.iter().copied().map(Case::load) {
            let ours = case.rewrite(site, |log| case.append_records(log));
            assert!(joined(ours) == joined(case.segments()), "{}", case.name);
        }
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn keys_go_to_the_partitions_that_kafka_chooses() {
    on_every_setup(|site| {
        for count in [7, 12] {
            let engine = site.beside(&count.to_string()).open();
            let mut producer = topic(&engine, TopicConfig::default().partitions(count)).producer();
            let lines = json_lines(&golden_file("murmur2.jsonl"));
            let acks = Vec::from_iter(lines.iter().map(|line| {
                let key = bytes_or_null(&line["key"]).unwrap();
                producer.send(Record::null().key(&key)).wait().unwrap()
            }));
            for (line, ack) in lines.iter().zip(acks) {
                let chosen = ack.wait().unwrap().partition;
                assert_eq!(line["partitions"][count.to_string()], chosen, "{line}");
            }
        }
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn verify_finds_only_what_is_wrong_in_kafkas_directories() {
    for Case { name, dir, .. } in all_cases() {
        let report = uringlog::verify(dir, EngineConfig::default()).unwrap();
        let is_expected = match name {
            "unclean-bad-crc" => matches!(report.findings[..], [Finding::Damage { .. }]),
            "unclean-torn-batch" => {
                matches!(report.findings[..], [Finding::UnfinishedWrite { .. }])
            }
            _ => report.findings.is_empty() && report.records > 0,
        };
        assert!(is_expected, "{name}: {report:?}");
    }
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn a_committed_reader_is_shown_what_kafkas_transaction_indexes_allow() {
    on_every_setup(|site| {
        let case = Case::load("transactions");
        let (aborted, stable) = (
            case.config["aborted_transactions"].as_array().unwrap(),
            case.number("last_stable_offset"),
        );
        let mut expected = case.records.clone();
        let mut open_producer = None;
        for batch in case.segments().iter().flat_map(Segment::batches) {
            let producer = i64::from_be_bytes(batch.bytes[43..51].try_into().unwrap());
            let covers = |it: &Value| {
                let offsets =
                    it["first_offset"].as_u64().unwrap()..it["last_offset"].as_u64().unwrap();
                it["producer_id"] == producer && offsets.contains(&batch.offsets.start)
            };
            open_producer = open_producer.or((batch.offsets.start == stable).then_some(producer));
            let is_left_out = aborted.iter().any(covers) || open_producer == Some(producer);
            expected.retain(|offset, _| !(batch.offsets.contains(offset) && is_left_out));
        }
        // Opening the log for writing aborts the open transaction, so what follows that is shown too.
        let (_engine, adopted) = case.open(site);
        let mut committed = reader(&adopted, Seek::Earliest).isolation(Isolation::Committed);
        assert!(drain(&mut committed) == Vec::from_iter(expected.clone()));
        assert_eq!(committed.position(), case.number("log_end_offset"));

        expected.split_off(&stable);
        assert!(expected.len() < case.records.len() - 50);
        let engine = Engine::open_read_only(&case.dir, site.config()).unwrap();
        let partition = engine.topic(case.topic()).unwrap().partition(adopted.index()).unwrap();
        for from in (0..stable).step_by(7) {
            let mut reader = reader(&partition, Seek::Offset(from)).isolation(Isolation::Committed);
            assert!(
                drain(&mut reader) == Vec::from_iter(expected.clone().split_off(&from)),
                "from {from}"
            );
            assert_eq!(reader.position(), stable);
            assert!(
                drain(&mut reader.isolation(Isolation::Uncommitted))
                    == Vec::from_iter(case.records.clone().split_off(&stable))
            );
        }
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn old_messages_survive_compaction_and_a_truncation_at_any_offset() {
    on_every_setup(|site| {
        let case = Case::load("legacy-upgraded");
        let (_engine, partition) = case.open(site);
        let mut expected = case.records.clone();
        for end in (100..case.number("log_end_offset")).rev().step_by(3) {
            partition.truncate_from(end).wait().unwrap();
            expected.split_off(&end);
            assert!(
                drain(&mut reader(&partition, Seek::Earliest)) == Vec::from_iter(expected.clone()),
                "at {end}"
            );
        }
        let topic = partition.topic();
        topic.reconfigure(topic.config().set("cleanup.policy", "compact").unwrap()).wait().unwrap();
        partition.maintain().wait().unwrap();
        let newest =
            BTreeMap::from_iter(expected.iter().map(|(offset, it)| (it.key.clone(), *offset)));
        expected.retain(|offset, it| it.key.is_some() && newest[&it.key] == *offset);
        assert!(
            !expected.is_empty()
                && drain(&mut reader(&partition, Seek::Earliest)) == Vec::from_iter(expected)
        );
    });
}

#[test]
#[ignore = "needs ../shared/kafka-golden"]
fn damage_among_old_messages_costs_only_the_messages_that_it_touches() {
    on_every_setup(|site| {
        let case = Case::load("legacy-magic1");
        let log = fs::read(disk::segment_file(&case.partition_dir(), 0, "log")).unwrap();
        let field = |at: usize, len| {
            log[at..at + len].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        // Where each message starts, and the first offset in it.
        let next =
            |&(at, _): &(usize, u64)| Some((at + 12 + field(at + 8, 4) as usize, field(at, 8) + 1));
        let messages = Vec::from_iter(std::iter::successors(Some((0, 0)), next).take(12));
        for window in messages[1..].windows(3) {
            let ((from, first_lost), (to, first_kept)) = (window[0], window[2]);
            let site = site.beside(&from.to_string());
            copy_tree(&case.dir, &site.dir);
            disk::damage(
                &disk::segment_file(&site.dir.join("v1-0"), 0, "log"),
                from as u64..to as u64,
            );
            uringlog::repair(&site.dir, site.config()).unwrap();
            let partition = site.open().topic("v1").unwrap().partition(0).unwrap();
            let kept = case
                .records
                .clone()
                .into_iter()
                .filter(|(it, _)| !(first_lost..first_kept).contains(it));
            assert!(
                drain(&mut reader(&partition, Seek::Earliest)) == Vec::from_iter(kept),
                "at {from}"
            );
        }
    });
}
