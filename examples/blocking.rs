//! A program with no async runtime: `.wait()` stands in for `.await`.
//!
//! ```sh
//! cargo run --example blocking -- data
//! ```

use uringlog::{Engine, EngineConfig, Record, Seek, TopicConfig, Wait};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = std::env::args().nth(1).ok_or("usage: blocking DIR")?;
    let engine = Engine::open(dir, EngineConfig::default())?;
    let readings =
        engine.topic_or_create("readings", TopicConfig::default()).wait()?.partition(0)?;

    // One record, on disk when this returns.
    let start = readings.append(Record::new("started")).wait()?;

    // Many records: a send does not wait for the disk, and one flush covers them all.
    let mut producer = readings.producer();
    for number in 0..10_000u32 {
        producer.send(Record::new(&number.to_be_bytes())).wait()?;
    }
    producer.flush().wait()?;

    let mut reader = readings.reader(Seek::Offset(start.offset + 1)).wait()?;
    let mut sum = 0;
    while let Some(batch) = reader.next().wait()? {
        for record in batch.records() {
            sum += u32::from_be_bytes(record.value().unwrap_or_default().try_into()?);
        }
    }
    println!(
        "the log has offsets {:?}, and this run's readings add up to {sum}",
        readings.offsets()?
    );
    Ok(engine.close().wait()?)
}
