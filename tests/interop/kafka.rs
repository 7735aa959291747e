//! Apache Kafka's own broker and tools, from Maven Central.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::site::scratch_dir;
use crate::support::waiting::eventually;

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

static JARS: LazyLock<PathBuf> = LazyLock::new(|| {
    let jars = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kafka-jars");
    // Another version's must not stay on the class path.
    let _absent = fs::remove_dir_all(&jars);
    let mut maven = Command::new("mvn");
    maven.args([
        "-q",
        "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
        "-f",
    ]);
    maven.arg(source("interop/pom.xml")).arg(format!("-DoutputDirectory={}", jars.display()));
    assert!(maven.status().expect("Maven is needed").success());
    jars
});

fn java() -> Command {
    let mut java = Command::new("java");
    java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]).arg(JARS.join("*"));
    java
}

/// Runs a class or a source file, and gives its output and its diagnostics.
#[track_caller]
pub fn tool(arguments: &[&str], input: &str) -> (String, String) {
    let mut child = java()
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("Java is needed");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{arguments:?}: {out}\n{err}");
    (out, err)
}

/// One KRaft node on loopback.
pub struct Broker {
    home: TempDir,
    pub address: String,
    process: Option<Child>,
}

impl Broker {
    pub fn new() -> Broker {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, controller] = listeners.map(|it| it.local_addr().unwrap().to_string());
        let broker = Broker { home: scratch_dir(), address: address.clone(), process: None };
        let settings = format!(
            "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@{controller}\n\
             listeners=PLAINTEXT://{address},CONTROLLER://{controller}\ncontroller.listener.names=CONTROLLER\n\
             advertised.listeners=PLAINTEXT://{address}\nlog.dirs={}\ngroup.initial.rebalance.delay.ms=0\n\
             offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1\n\
             transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
             transaction.state.log.num.partitions=1\nlog.cleaner.dedupe.buffer.size=4194304\n",
            broker.log_dir().display()
        );
        fs::write(broker.settings(), settings).unwrap();
        tool(
            &[
                "kafka.tools.StorageTool",
                "format",
                "-t",
                "dXJpbmdsb2ctaW50ZXJvcA",
                "-c",
                &broker.settings(),
            ],
            "",
        );
        broker
    }

    fn settings(&self) -> String {
        self.home.path().join("server.properties").display().to_string()
    }

    pub fn log_dir(&self) -> PathBuf {
        self.home.path().join("logs")
    }

    pub fn start(&mut self) {
        let path = self.home.path().join("output");
        let output = File::create(&path).unwrap();
        let process = java()
            .args(["kafka.Kafka", &self.settings()])
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn();
        let process = self.process.insert(process.unwrap());
        eventually("the broker listens", || {
            assert!(
                process.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(&path).unwrap()
            );
            TcpStream::connect(&self.address).is_ok()
        });
    }

    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        kill_process(Pid::from_child(&process), Signal::TERM).unwrap();
        process.wait().unwrap();
        assert!(self.log_dir().join(".kafka_cleanshutdown").exists());
    }

    /// Runs one of `org.apache.kafka.tools` against it. The arguments are split at spaces.
    #[track_caller]
    pub fn ask(&self, class: &str, arguments: &str, input: &str) -> String {
        let class = format!("org.apache.kafka.tools.{class}");
        let all =
            [&*class, "--bootstrap-server", &self.address].into_iter().chain(arguments.split(' '));
        tool(&Vec::from_iter(all), input).0
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _gone_already = process.kill().and_then(|()| process.wait());
        }
    }
}
