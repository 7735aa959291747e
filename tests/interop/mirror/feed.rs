//! A producer that keeps a topic live.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::kcat::kcat;
use crate::process::Process;

pub struct Feed {
    producer: Process,
    stop: Arc<AtomicBool>,
    writer: JoinHandle<u64>,
}

impl Feed {
    /// About 2,000 numbered records a second, spread by their keys.
    pub fn start(address: &str, topic: &str, options: &str) -> Feed {
        let arguments =
            format!("-P -t {topic} -K : -H from=feed -z lz4 -X enable.idempotence=true {options}");
        let mut producer = Process::start(&mut kcat(address, &arguments));
        let (mut input, stop) = (producer.input(), Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let writer = thread::spawn(move || {
            let mut sent = 0;
            while !stopped.load(Ordering::Relaxed) {
                let lines = String::from_iter((sent..sent + 40).map(|n| format!("key-{n}:{n}\n")));
                input.write_all(lines.as_bytes()).unwrap();
                sent += 40;
                thread::sleep(Duration::from_millis(20));
            }
            sent
        });
        Feed { producer, stop, writer }
    }

    /// Gives the number of records, all acknowledged.
    pub fn finish(mut self) -> u64 {
        self.stop.store(true, Ordering::Relaxed);
        let sent = self.writer.join().unwrap();
        assert!(self.producer.wait().success());
        sent
    }
}
