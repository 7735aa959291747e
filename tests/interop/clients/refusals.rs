//! Who is let in, and what is turned down.

use std::fs;

use crate::client::{CLIENTS, Client};
use crate::endpoint::Endpoint;
use crate::java::kafka_tool;
use crate::process::{Process, run};
use crate::support::site::scratch_dir;
use crate::support::waiting::eventually;

fn login(client: Client, certificate: &str, password: &str) -> Vec<String> {
    let mut settings = vec!["security.protocol=SASL_SSL".into(), "sasl.mechanism=PLAIN".into()];
    settings.extend(match client {
        Client::Java => [
            "ssl.truststore.type=PEM".into(),
            format!("ssl.truststore.location={certificate}"),
            format!(
                "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
                 required username=\"ada\" password=\"{password}\";"
            ),
        ],
        _ => [
            format!("ssl.ca.location={certificate}"),
            "sasl.username=ada".into(),
            format!("sasl.password={password}"),
        ],
    });
    settings
}

#[test]
#[ignore = "needs Java, Maven, kcat and Python"]
fn tls_and_a_password_let_a_client_in_and_a_wrong_password_does_not() {
    let scratch = scratch_dir();
    let file = |name: &str, text: &str| {
        let path = scratch.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = file("cert.pem", &identity.cert.pem());
    let key = file("key.pem", &identity.signing_key.serialize_pem());
    let users = file("users", "ada=right\nbob=wrong\n");
    let endpoint =
        Endpoint::started(&["--tls-cert", &certificate, "--tls-key", &key, "--users", &users]);

    let mut expected = String::new();
    for client in CLIENTS {
        let (input, printed) = client.lines([("k".into(), "v".into())]);
        let producer = client.producer(&endpoint.address, "t");
        run(&mut client.set(producer, &login(client, &certificate, "right")), &input);
        expected += &printed;
    }
    for client in CLIENTS {
        let consumer = |password| {
            let consumer = client.consumer(&endpoint.address, "t", &format!("{client:?}"), Some(3));
            client.set(consumer, &login(client, &certificate, password))
        };
        // librdkafka never stops trying, so only its complaint can be waited for.
        let refused = Process::start(&mut consumer("wrong"));
        let complaint = match client {
            Client::Java => "SaslAuthenticationException",
            _ => "SASL authentication error",
        };
        eventually("it is refused", || refused.err().contains(complaint));
        assert_eq!(refused.out(), "", "{client:?}");
        drop(refused);
        assert_eq!(client.read(consumer("right")), expected, "{client:?}");
    }
}

#[test]
#[ignore = "needs Java, Maven, kcat and Python"]
fn a_transactional_producer_ends_and_says_why() {
    let endpoint = Endpoint::started(&[]);
    for client in CLIENTS {
        let producer = match client {
            // The console producer never begins a transaction.
            Client::Java => {
                let arguments = "--topic t --num-records 1 --record-size 1 --throughput -1";
                kafka_tool("ProducerPerformance", &endpoint.address, arguments)
            }
            _ => client.producer(&endpoint.address, "t"),
        };
        let mut producer =
            Process::start(&mut client.set(producer, &["transactional.id=x".into()]));
        assert!(!producer.wait().success(), "{client:?}");
        assert!(producer.err().contains("does not support transactions"), "{client:?}");
    }
}
