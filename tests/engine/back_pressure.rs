//! The memory budget: what happens when producers outrun the disk.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use futures_util::future::join;
use uringlog::{Engine, Error, Partition, Record, Seek, TopicConfig, Wait};

use crate::support::entry::{Entry, append, append_each, contents, reader, replay};
use crate::support::site::{Site, TOPIC, on_every_setup, topic};
use crate::support::waiting::{Bell, eventually, yield_now};

const BUDGET: usize = 1 << 20;

/// Copying one of these is far quicker than syncing it.
static LARGE: [u8; BUDGET / 16] = [7; BUDGET / 16];

/// How many large records a test sends before it gives up; 256 times the budget.
const PLENTY: u64 = 4096;

fn open_tight(site: &Site) -> (Engine, Partition) {
    let engine = site.config().memory_budget(BUDGET);
    site.open_log_with(engine, TopicConfig::default().partitions(2))
}

#[test]
fn try_send_refuses_while_the_budget_is_full_and_stores_only_what_it_admitted() {
    on_every_setup(|site| {
        let (_engine, partition) = open_tight(site);
        let mut producer = partition.producer();
        let record = Record::new(&LARGE);
        let mut attempts = (0..PLENTY).map(|sent| (sent, producer.try_send(record)));
        let (admitted, refusal) = attempts.find(|(_, outcome)| outcome.is_err()).unwrap();
        assert!(matches!(refusal, Err(Error::BudgetFull)));

        producer.flush().wait().unwrap();
        assert_eq!(partition.offsets().unwrap(), 0..admitted);
        eventually("there is room again", || producer.try_send_batch(&[record]).is_ok());
        producer.flush().wait().unwrap();
        assert_eq!(partition.offsets().unwrap(), 0..admitted + 1);
    });
}

#[test]
fn send_waits_for_room_and_memory_stays_within_the_budget() {
    on_every_setup(|site| {
        let (engine, partition) = open_tight(site);
        let mut producer = partition.producer();
        let bell = Arc::new(Bell::default());
        let (mut sent, mut waits, mut most_used) = (0, 0, 0);
        while waits < 5 {
            assert!(sent < PLENTY, "send never waited");
            let mut sending = pin!(producer.send(Record::new(&LARGE)));
            let admitted = loop {
                if let Poll::Ready(admitted) = bell.poll(sending.as_mut()) {
                    break admitted;
                }
                waits += 1;
                most_used = most_used.max(engine.stats().memory_used);
                eventually("the sender is woken", || bell.rang());
            };
            admitted.unwrap();
            sent += 1;
        }
        assert!((1..=BUDGET).contains(&most_used), "{most_used}");
        producer.flush().wait().unwrap();
        assert_eq!(partition.offsets().unwrap(), 0..sent);
    });
}

#[test]
fn a_send_dropped_while_it_waits_stores_nothing_and_holds_up_nobody() {
    on_every_setup(|site| {
        let (_engine, partition) = open_tight(site);
        let mut producer = partition.producer();
        let bell = Arc::new(Bell::default());
        let mut try_once = || bell.poll(pin!(producer.send(Record::new(&LARGE))));
        let admitted = (0..PLENTY).find(|_| try_once().is_pending()).unwrap();

        let next = partition.append(Record::new(&LARGE)).wait().unwrap();
        assert_eq!(next.offset, admitted);
    });
}

#[test]
fn batches_held_by_a_reader_neither_block_appends_nor_change() {
    on_every_setup(|site| {
        let (_engine, partition) = open_tight(site);
        let mut reader = reader(&partition, Seek::Earliest);
        let four_budgets = Vec::from_iter((0..64).map(|n| Entry::numbered(n).sized(LARGE.len())));
        let mut held = Vec::new();
        for entry in four_budgets.chunks(1) {
            append_each(&partition, entry);
            held.push(reader.next().wait().unwrap().unwrap());
        }
        assert!(held.iter().flat_map(contents).eq((0..).zip(four_budgets)));
    });
}

#[test]
fn a_partition_that_keeps_the_budget_full_does_not_starve_its_neighbour() {
    on_every_setup(|site| {
        let (engine, busy) = open_tight(site);
        let neighbour = engine.topic(TOPIC).unwrap().partition(1).unwrap();
        let served = Cell::new(false);
        // Both share a thread, so progress is counted in records rather than in time.
        let flood = async {
            let mut producer = busy.producer();
            for _ in 0..PLENTY {
                for _ in 0..16 {
                    producer.send(Record::new(&LARGE[..4096])).await.unwrap();
                }
                yield_now().await;
                if served.get() {
                    return;
                }
            }
            panic!("the neighbour was starved");
        };
        let trickle = async {
            for _ in 0..5 {
                neighbour.append(Record::new(&LARGE)).await.unwrap();
            }
            served.set(true);
        };
        join(flood, trickle).wait();
        assert_eq!(neighbour.offsets().unwrap(), 0..5);
    });
}

#[test]
fn many_partitions_take_turns_in_a_budget_too_small_for_them_all() {
    on_every_setup(|site| {
        let engine = site.open_with(site.config().memory_budget(BUDGET));
        let config = TopicConfig::default().partitions(24);
        let partitions = topic(&engine, config).partitions();
        let entries = [Entry::numbered(0).sized(LARGE.len()), Entry::numbered(1)];
        for entry in &entries {
            for partition in &partitions {
                append(partition, entry);
                assert!(engine.stats().memory_used <= BUDGET);
            }
        }
        assert!(partitions.iter().all(|it| replay(it) == entries));
    });
}

#[test]
fn many_shards_share_one_budget_and_give_all_of_it_back() {
    on_every_setup(|site| {
        for shards in [4, 8] {
            let (site, budget) = (site.beside(&shards.to_string()), shards * BUDGET);
            let config = site.config().shards(shards).memory_budget(budget);
            let engine = site.open_with(config.quiet_after(Duration::from_millis(10)));
            let config = TopicConfig::default().partitions(12).max_message_bytes(budget as u64);
            let partitions = topic(&engine, config).partitions();
            // Two of the large entries fill the queues of all the shards.
            let entries = [Entry::numbered(0).sized(budget / 5), Entry::numbered(1)];
            thread::scope(|scope| {
                for partition in &partitions {
                    scope.spawn(|| {
                        append_each(partition, &entries);
                        let stats = engine.stats();
                        assert!(stats.memory_budget == budget && stats.memory_used <= budget);
                    });
                }
            });
            assert!(partitions.iter().all(|it| replay(it) == entries));
            eventually("no memory is in use", || engine.stats().memory_used == 0);
        }
    });
}

#[test]
fn a_quiet_partition_gives_its_memory_back_and_can_be_used_again() {
    on_every_setup(|site| {
        let engine = site.config().quiet_after(Duration::from_millis(10));
        let (engine, partition) = site.open_log_with(engine, TopicConfig::default());
        let entries = [0, 1].map(|number| Entry::numbered(number).sized(5000));
        for entry in &entries {
            append(&partition, entry);
            eventually("no memory is in use", || engine.stats().memory_used == 0);
        }
        assert_eq!(replay(&partition), entries);
    });
}
