//! Seeded sequences of calls on a few topics and groups.

use kafka_protocol::messages::*;

use crate::batches::{TIME, plain};
use crate::groups::{self, Member};
use crate::side::{Side, metadata_of, new_topic};
use crate::{admin, records};

const CALLS: usize = 150;

pub fn calls(side: &mut Side, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut topics = [0, 1].map(|it| (side.topic(&format!("random-{seed}-{it}")), 0));
    let mut members =
        [0, 1].map(|it| Member::outside(&GroupId(side.name(&format!("random-{seed}-{it}")))));
    for call in 0..CALLS {
        let ((topic, count), member) =
            (&mut topics[random.usize(..2)], &mut members[random.usize(..2)]);
        let (case, partition, offset) =
            (&format!("seed {seed}, call {call}"), random.i32(0..2), random.i64(0..8));
        let group = &member.group.clone();
        match random.u32(0..40) {
            choice if choice < 2 || *count == 0 && choice < 20 => {
                let mut response = side.arrange(&admin::create(vec![new_topic(topic, 1, &[])]));
                *count = (*count).max(1);
                side.await_partitions(topic, *count);
                response.topics[0].configs = None;
                side.note::<CreateTopicsRequest>(case, &response);
            }
            2 => {
                side.ask(case, &admin::widen(topic, 2));
                *count = (*count * 2).min(2);
                side.await_partitions(topic, *count);
            }
            3 => {
                side.ask(case, &admin::delete(side, &[topic]));
                *count = 0;
                side.await_partitions(topic, 0);
                // Kafka drops the topic's commits in the background.
                side.settle();
            }
            4 if *count > 0 => drop(side.ask(case, &metadata_of(&[topic]))),
            4..=12 => drop(side.ask(
                case,
                &records::produce(
                    side,
                    topic,
                    partition,
                    plain(&["a", "b", "c"][..random.usize(1..4)]),
                ),
            )),
            13..=19 => drop(side.ask(case, &records::fetch(side, topic, partition, offset))),
            20..=22 => drop(side.ask(
                case,
                &records::offset_at(topic, partition, [-1, -2, TIME + 1][random.usize(..3)]),
            )),
            23 => drop(side.ask(case, &records::delete_before(topic, partition, offset))),
            24..=27 => drop(side.ask(case, &member.commit(topic, partition, offset, ""))),
            28..=30 => drop(side.ask(case, &groups::committed(side, group, Some(topic)))),
            31..=33 => {
                member.enter(side, case, member.join(topic));
                side.ask(case, &member.sync());
            }
            34 => drop(side.ask(case, &member.heartbeat())),
            35 | 36 => {
                side.ask(case, &member.leave(side));
                *member = Member::outside(group);
            }
            37 => drop(side.ask(case, &groups::describe(group))),
            38 => drop(side.ask(case, &groups::delete_offset(group, topic, partition))),
            _ => drop(side.ask(case, &groups::delete(group))),
        }
    }
}
