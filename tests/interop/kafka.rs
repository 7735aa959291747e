//! Apache Kafka's own broker.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::java::{java, kafka_tool, tool};
use crate::process::{Process, run};
use crate::support::site::scratch_dir;

/// One KRaft node on loopback.
pub struct Broker {
    pub address: String,
    // Before `home`, so that it is dead when that is removed.
    process: Option<Process>,
    home: TempDir,
}

impl Broker {
    pub fn new() -> Broker {
        let [broker] = Broker::cluster("");
        broker
    }

    /// Each node is a controller too, and its id is its index plus one.
    pub fn cluster<const N: usize>(more_settings: &str) -> [Broker; N] {
        let listeners =
            [(); N].map(|()| [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
        let addresses = listeners.map(|pair| pair.map(|it| it.local_addr().unwrap().to_string()));
        let voters =
            Vec::from_iter((0..N).map(|id| format!("{}@{}", id + 1, addresses[id][1]))).join(",");
        std::array::from_fn(|id| {
            let [address, controller] = &addresses[id];
            let broker = Broker { home: scratch_dir(), address: address.clone(), process: None };
            let settings = format!(
                "process.roles=broker,controller\nnode.id={}\ncontroller.quorum.voters={voters}\n\
                 listeners=PLAINTEXT://{address},CONTROLLER://{controller}\ncontroller.listener.names=CONTROLLER\n\
                 advertised.listeners=PLAINTEXT://{address}\nlog.dirs={}\ngroup.initial.rebalance.delay.ms=0\n\
                 offsets.topic.replication.factor={N}\noffsets.topic.num.partitions=1\n\
                 transaction.state.log.replication.factor={N}\ntransaction.state.log.min.isr=1\n\
                 transaction.state.log.num.partitions=1\nlog.cleaner.dedupe.buffer.size=4194304\n\
                 {more_settings}",
                id + 1,
                broker.log_dir().display()
            );
            fs::write(broker.settings(), settings).unwrap();
            let format = ["kafka.tools.StorageTool", "format", "-t", "dXJpbmdsb2ctaW50ZXJvcA"];
            tool(&[&format[..], &["-c", &broker.settings()]].concat(), "");
            broker
        })
    }

    fn settings(&self) -> String {
        self.home.path().join("server.properties").display().to_string()
    }

    pub fn log_dir(&self) -> PathBuf {
        self.home.path().join("logs")
    }

    pub fn start(&mut self) {
        Broker::start_all(std::slice::from_mut(self));
    }

    /// Together, since none listens before there is a quorum.
    pub fn start_all(brokers: &mut [Broker]) {
        for broker in &mut *brokers {
            broker.process = Some(Process::start(java().args(["kafka.Kafka", &broker.settings()])));
        }
        for Broker { address, process, .. } in brokers {
            let listens = |_: &Process| TcpStream::connect(&*address).is_ok();
            process.as_mut().unwrap().until("the broker listens", listens);
        }
    }

    pub fn stop(&mut self) {
        self.end_with(Signal::TERM);
        assert!(self.log_dir().join(".kafka_cleanshutdown").exists());
    }

    pub fn end_with(&mut self, signal: Signal) {
        self.process.take().unwrap().end_with(signal);
    }

    /// Runs a [`kafka_tool`] against it.
    #[track_caller]
    pub fn ask(&self, class: &str, arguments: &str, input: &str) -> String {
        run(&mut kafka_tool(class, &self.address, arguments), input).0
    }
}
