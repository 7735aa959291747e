//! A consumer group that crashes, and goes on where it had got to.
//!
//! ```sh
//! cargo run --example resuming_group -- data crash   # dies after billing order 7
//! cargo run --example resuming_group -- data         # bills order 7 again, and the rest
//! ```
//!
//! Committing after the work gives delivery at least once, so the work must bear being repeated.

use std::thread;

use uringlog::{
    Consumer, ConsumerConfig, Engine, EngineConfig, Error, Partitioner, Record, TopicConfig, Wait,
};

fn bill(mut consumer: Consumer, crashes: bool) -> uringlog::Result<()> {
    // Each batch is committed, so that the crash repeats little. A service would take all that is ready
    // with `poll_many_or_wait`, and commit once for that.
    while let Some(delivery) = consumer.poll().wait()? {
        for record in delivery.records() {
            let order = String::from_utf8_lossy(record.value().unwrap_or_default());
            println!("billed {order}");
            if crashes && order == "order 7" {
                // Nothing is committed or closed.
                std::process::exit(1);
            }
        }
        match delivery.commit().wait() {
            // A member has come or gone. The partition's new owner repeats this batch.
            Err(Error::NotAssigned { .. }) => {}
            committed => committed?,
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = std::env::args().nth(1).ok_or("usage: resuming_group DIR [crash]")?;
    let crashes = std::env::args().nth(2).is_some();
    let engine = Engine::open(dir, EngineConfig::default())?;
    if engine.topic("invoices").is_err() {
        let invoices =
            engine.create_topic("invoices", TopicConfig::default().partitions(2)).wait()?;
        let mut producer = invoices.producer_with(Partitioner::round_robin());
        for number in 1..=12 {
            producer.send(Record::new(&format!("order {number}"))).wait()?.wait()?;
        }
    }

    // Two members, which get a partition each.
    let join = || engine.consumer(&["invoices"], ConsumerConfig::default().group("billing")).wait();
    let members = [join()?, join()?].map(|member| thread::spawn(move || bill(member, crashes)));
    for member in members {
        member.join().map_err(|_| "a member panicked")??;
    }
    let behind: u64 = engine.group("billing")?.lag().wait()?.iter().map(|lag| lag.behind()).sum();
    println!("{behind} left to bill");
    Ok(engine.close().wait()?)
}
