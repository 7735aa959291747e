//! The three clients behind one face. A record is the line `from:CLIENT <tab> KEY <tab> VALUE`,
//! whose first field is a header.

use std::process::Command;

use crate::java::kafka_tool;
use crate::kcat::kcat;
use crate::process::run;
use crate::python::confluent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Java,
    Kcat,
    Confluent,
}

pub const CLIENTS: [Client; 3] = [Client::Java, Client::Kcat, Client::Confluent];

impl Client {
    /// Adds `NAME=VALUE` settings to one of this client's commands.
    pub fn set(self, mut command: Command, settings: &[String]) -> Command {
        let flag = if self == Client::Java { "--command-property" } else { "-X" };
        command.args(settings.iter().flat_map(|setting| [flag, setting]));
        command
    }

    pub fn producer(self, address: &str, topic: &str) -> Command {
        match self {
            Client::Java => {
                let parsing =
                    "--reader-property parse.key=true --reader-property parse.headers=true";
                kafka_tool("ConsoleProducer", address, &format!("--topic {topic} {parsing}"))
            }
            Client::Kcat => kcat(address, &format!(r"-P -t {topic} -K \t -H from=Kcat")),
            Client::Confluent => confluent(address, &format!("produce {topic}")),
        }
    }

    /// What its producer reads for these keys and values, and what a consumer then prints.
    pub fn lines(self, records: impl IntoIterator<Item = (String, String)>) -> (String, String) {
        let line = |(key, value)| format!("from:{self:?}\t{key}\t{value}\n");
        let printed = String::from_iter(records.into_iter().map(line));
        // kcat takes headers only as arguments.
        (printed.replace("from:Kcat\t", ""), printed)
    }

    /// A member of `group`, which starts at the beginning where that has no commit.
    pub fn consumer(
        self,
        address: &str,
        topic: &str,
        group: &str,
        count: Option<usize>,
    ) -> Command {
        let limit = |flag| count.map_or(String::new(), |count| format!("{flag} {count}"));
        let earliest = "-X auto.offset.reset=earliest";
        match self {
            Client::Java => {
                let printing =
                    "--formatter-property print.key=true --formatter-property print.headers=true";
                let limit = limit("--max-messages");
                let arguments =
                    format!("--topic {topic} --group {group} --from-beginning {printing} {limit}");
                kafka_tool("consumer.ConsoleConsumer", address, &arguments)
            }
            Client::Kcat => {
                let limit = limit("-c");
                kcat(address, &format!(r"-G {group} {earliest} -f %h\t%k\t%s\n {limit} {topic}"))
            }
            Client::Confluent => {
                let limit = limit("--count");
                confluent(
                    address,
                    &format!("consume {topic} -X group.id={group} {earliest} {limit}"),
                )
            }
        }
    }

    /// Runs one of its consumers to the end.
    #[track_caller]
    pub fn read(self, mut consumer: Command) -> String {
        let printed = run(&mut consumer, "").0;
        if self == Client::Kcat { printed.replace("from=", "from:") } else { printed }
    }
}
