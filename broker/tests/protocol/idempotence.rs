//! A batch that is sent twice is stored once, whatever happens in between.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FindCoordinatorRequest, InitProducerIdRequest};
use uringlog::{CleanupPolicy, Engine, Record, TopicConfig, Wait};
use uringlog_broker::{Broker, Error};

use crate::messages::*;
use crate::program::Program;
use crate::rig::*;

fn numbered(sequence: i32) -> Vec<u8> {
    batch((7, 0, sequence), 0, &[&sequence.to_string()])
}

#[test]
fn producers_get_ids_of_their_own_and_transactions_are_refused() {
    let rig = Rig::new();
    let (mut client, request) =
        (rig.client(), InitProducerIdRequest::default().with_transactional_id(None));
    let ids = std::collections::BTreeSet::from_iter(
        (0..=4).map(|it| client.ask(it, &request).producer_id.0),
    );
    assert!(ids.len() == 5 && ids.iter().all(|&id| id >= 0));
    assert_ne!(
        client.ask(4, &request.with_transactional_id(Some(name("t").0.into()))).error_code,
        0
    );
    let response = client.ask(3, &FindCoordinatorRequest::default().with_key_type(1));
    assert!(
        response.error_code != 0
            && response.error_message.unwrap().contains("does not support transactions")
    );
}

#[test]
fn a_repeat_gets_its_first_offset_even_while_the_original_is_in_flight() {
    let rig = Rig::new();
    let mut client = rig.client();
    let sent = [0, 1, 0, 2, 1, 2, 4, 3];
    sent.iter().for_each(|&sequence| client.send(12, &produce(numbered(sequence))));
    let answers = sent.map(|_| offset_of(client.receive(12)));
    assert_eq!(
        answers,
        [Ok(0), Ok(1), Ok(0), Ok(2), Ok(1), Ok(2), Err(OutOfOrderSequenceNumber.code()), Ok(3)]
    );
    assert_eq!(values(&rig.partition()), ["0", "1", "2", "3"]);
    assert_eq!(rig.metric("broker_repeated_batches_total"), 3);
    assert_eq!(client.topics(), [TOPIC]);
}

#[test]
fn a_second_batch_cannot_overtake_a_first_that_was_refused() {
    let rig = Rig::with(config(&[]), TopicConfig::default().max_message_bytes(200));
    let mut client = rig.client();
    assert_eq!(
        client.produce(batch((7, 0, 0), 0, &[&"a".repeat(200)])),
        Err(MessageTooLarge.code())
    );
    assert_eq!(client.produce(numbered(1)), Err(OutOfOrderSequenceNumber.code()));
    assert_eq!((client.produce(numbered(0)), client.produce(numbered(1))), (Ok(0), Ok(1)));
}

#[test]
fn a_repeat_is_caught_after_a_restart_though_compaction_has_removed_the_original() {
    let rig = Rig::with(config(&[]), TopicConfig::default().cleanup_policy(CleanupPolicy::Compact));
    assert_eq!(rig.client().produce(numbered(0)), Ok(0));
    rig.partition().append(Record::new("newer").key("k")).wait().unwrap();
    rig.partition().maintain().wait().unwrap();
    let rig = rig.restart();
    let mut client = rig.client();
    assert_eq!(client.produce(numbered(2)), Err(OutOfOrderSequenceNumber.code()));
    assert_eq!((client.produce(numbered(0)), client.produce(numbered(1))), (Ok(0), Ok(2)));
    assert_eq!(values(&rig.partition()), ["newer", "1"]);
}

#[test]
fn repeats_are_caught_after_each_of_several_kills_and_clean_stops() {
    let dir = scratch_dir();
    open(dir.path()).create_topic(TOPIC, TopicConfig::default()).wait().unwrap();
    for round in 0..6 {
        let program = Program::start(dir.path(), &[]);
        let mut client = Client::to(program.address);
        for sequence in (3 * round - 3).max(0)..3 * round + 3 {
            assert_eq!(client.produce(numbered(sequence)), Ok(sequence.into()));
        }
        if round % 3 == 2 {
            assert_eq!(program.terminate(), 0);
        }
    }
    let stored = values(&open(dir.path()).topic(TOPIC).unwrap().partition(0).unwrap());
    assert_eq!(stored, Vec::from_iter((0..18).map(|it| it.to_string())));
}

#[test]
fn batches_that_the_disk_refused_are_stored_once_and_in_order_when_they_are_sent_again() {
    let dir = scratch_dir();
    open(dir.path()).create_topic(TOPIC, TopicConfig::default().preallocate(false)).wait().unwrap();
    let program = Program::start(dir.path(), &[]);
    let mut client = Client::to(program.address);
    let value = |sequence: i32| sequence.to_string().repeat(50_000);
    let mut send_all = || {
        (0..5).for_each(|it| client.send(12, &produce(batch((7, 0, it), 0, &[&value(it)]))));
        Vec::from_iter((0..5).map(|_| offset_of(client.receive(12))))
    };
    program.limit_file_size(Some(128 << 10));
    for _ in 0..2 {
        let answers = send_all();
        assert!(
            answers.contains(&Err(KafkaStorageError.code()))
                && answers[2..].iter().all(Result::is_err)
        );
    }
    program.limit_file_size(None);
    assert_eq!(send_all(), Vec::from_iter((0..5).map(Ok)));
    assert_eq!(program.terminate(), 0);
    let stored = values(&open(dir.path()).topic(TOPIC).unwrap().partition(0).unwrap());
    assert!(stored == Vec::from_iter((0..5).map(value)));
}

#[test]
fn a_second_batch_cannot_overtake_a_first_whose_checkpoint_failed() {
    let dir = scratch_dir();
    open(dir.path()).create_topic(TOPIC, TopicConfig::default()).wait().unwrap();
    let program = Program::start(dir.path(), &[]);
    let mut client = Client::to(program.address);
    program.limit_file_size(Some(0));
    assert_eq!(client.produce(numbered(0)), Err(KafkaStorageError.code()));
    program.limit_file_size(None);
    assert_eq!(client.produce(numbered(1)), Err(OutOfOrderSequenceNumber.code()));
    assert_eq!((client.produce(numbered(0)), client.produce(numbered(1))), (Ok(0), Ok(1)));
}

/// As a kill would leave it, with the checkpoint behind the log.
fn crash_copy(rig: &Rig) -> (Broker, Engine, tempfile::TempDir) {
    let copy = scratch_dir();
    let status = std::process::Command::new("cp")
        .arg("-r")
        .arg(rig.dir.path().join("."))
        .arg(copy.path())
        .status();
    assert!(status.unwrap().success());
    let engine = open(copy.path());
    (Broker::start(&engine, config(&[])).unwrap(), engine, copy)
}

#[test]
fn a_batch_that_lands_below_the_checkpoint_after_a_truncation_or_a_new_topic_is_still_found() {
    for is_deleted in [false, true] {
        let rig = Rig::new();
        (0..5).for_each(|_| drop(rig.partition().append(Record::new("host")).wait()));
        assert_eq!(rig.client().produce(numbered(0)), Ok(5));
        if is_deleted {
            rig.engine.delete_topic(TOPIC).wait().unwrap();
            rig.engine.create_topic(TOPIC, TopicConfig::default()).wait().unwrap();
        } else {
            rig.partition().truncate_from(0).wait().unwrap();
        }
        assert_eq!(rig.client().produce(numbered(1)), Ok(0));
        let (broker, _engine, _dir) = crash_copy(&rig);
        assert_eq!(Client::to(broker.address()).produce(numbered(1)), Ok(0));
    }
}

#[test]
fn a_producer_goes_on_after_a_crash_though_its_last_batch_was_deleted_unseen() {
    let rig = Rig::new();
    assert_eq!(rig.client().produce(numbered(0)), Ok(0));
    let rig = rig.restart();
    assert_eq!(rig.client().produce(numbered(1)), Ok(1));
    rig.partition().truncate_before(2).wait().unwrap();
    let (broker, _engine, _dir) = crash_copy(&rig);
    assert_eq!(Client::to(broker.address()).produce(numbered(2)), Ok(2));
}

#[test]
fn the_state_topic_gets_its_settings_back_if_it_loses_them() {
    let rig = Rig::new();
    rig.client().produce(numbered(0)).unwrap();
    std::fs::remove_file(rig.dir.path().join("__uringlog_producers.topic")).unwrap();
    let rig = rig.restart();
    assert_eq!(
        (rig.client().produce(numbered(0)), rig.client().produce(numbered(1))),
        (Ok(0), Ok(1))
    );
    let config = rig.engine.topic("__uringlog_producers").unwrap().config();
    assert_eq!(config.get("cleanup.policy").unwrap(), "compact");
}

#[test]
fn state_from_a_newer_release_stops_the_start() {
    let dir = scratch_dir();
    let engine = open(dir.path());
    let topic = engine.create_topic("__uringlog_producers", TopicConfig::default()).wait().unwrap();
    topic.append(Record::new(b"\0\x02\0\0\0\0\0\0\0\0").key(b"\0\0\0\0t")).wait().unwrap();
    let error = Broker::start(&engine, config(&[])).unwrap_err();
    assert!(
        matches!(error, Error::NewerFormat { .. }) && error.to_string().contains("newer release")
    );
}
