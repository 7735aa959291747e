//! A connection to one of the two brokers, which keeps a transcript of the answers.

use std::collections::BTreeMap;
use std::fmt::Debug;

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

use crate::client::Client;
use crate::support::waiting::eventually;
use crate::{fields, records};

/// By request, the oldest and the newest version.
pub type Offers = BTreeMap<i16, [i16; 2]>;

pub struct Answer {
    pub key: ApiKey,
    pub version: i16,
    pub case: String,
    pub fields: BTreeMap<String, String>,
}

pub struct Side {
    pub client: Client,
    pub address: String,
    pub transcript: Vec<Answer>,
    versions: BTreeMap<i16, i16>,
    is_newest: bool,
    /// Text that each broker makes up, and what the transcript has in its place.
    aliases: Vec<(String, String)>,
    ids: BTreeMap<TopicName, Uuid>,
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn new_topic(name: &TopicName, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let setting = |&(name, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let topic = CreatableTopic::default().with_name(name.clone()).with_num_partitions(partitions);
    topic.with_replication_factor(1).with_configs(settings.iter().map(setting).collect())
}

pub fn metadata_of(names: &[&TopicName]) -> MetadataRequest {
    let topic = |&name: &&TopicName| MetadataRequestTopic::default().with_name(Some(name.clone()));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

impl Side {
    pub fn offers(address: &str) -> Offers {
        let response = Client::to(address.parse().unwrap()).ask(0, &ApiVersionsRequest::default());
        // Produce 0 to 2 are offered only for show.
        let oldest = |key, oldest| if key == ProduceRequest::KEY { 3 } else { oldest };
        let range = |it: &api_versions_response::ApiVersion| {
            [oldest(it.api_key, it.min_version), it.max_version]
        };
        response.api_keys.iter().map(|it| (it.api_key, range(it))).collect()
    }

    pub fn connect(address: &str, offers: &Offers, is_newest: bool) -> Self {
        Self {
            client: Client::to(address.parse().unwrap()),
            address: address.into(),
            transcript: Vec::new(),
            versions: offers
                .iter()
                .map(|(&key, range)| (key, range[usize::from(is_newest)]))
                .collect(),
            is_newest,
            aliases: Vec::new(),
            ids: BTreeMap::new(),
        }
    }

    pub fn version<R: Request>(&self) -> i16 {
        self.versions[&R::KEY]
    }

    /// The two passes share their brokers, so each has names of its own.
    pub fn name(&self, stem: &str) -> StrBytes {
        text(&format!("{}-{stem}", if self.is_newest { "new" } else { "old" }))
    }

    pub fn topic(&self, stem: &str) -> TopicName {
        TopicName(self.name(stem))
    }

    /// For a topic that was never made, an id that no topic has.
    pub fn id(&self, topic: &TopicName) -> Uuid {
        self.ids.get(topic).copied().unwrap_or(Uuid::from_u128(77))
    }

    pub fn alias(&mut self, made_up: impl ToString, alias: &str) {
        let made_up = made_up.to_string();
        self.aliases.extend((!made_up.is_empty()).then(|| (made_up, alias.into())));
    }

    /// Asks, and leaves the answer out of the transcript.
    pub fn arrange<R: Request>(&mut self, request: &R) -> R::Response {
        self.client.ask(self.version::<R>(), request)
    }

    pub fn ask<R: Request<Response: Debug>>(&mut self, case: &str, request: &R) -> R::Response {
        let response = self.arrange(request);
        self.note::<R>(case, &response);
        response
    }

    pub fn note<R: Request<Response: Debug>>(&mut self, case: &str, response: &R::Response) {
        let replace =
            |text: String, (made_up, alias): &(String, String)| text.replace(made_up, alias);
        let mut fields = fields::of(&self.aliases.iter().fold(format!("{response:#?}"), replace));
        let port = self.address.rsplit(':').next().unwrap();
        for (_, value) in
            fields.iter_mut().filter(|(name, value)| name.ends_with(".port") && *value == port)
        {
            *value = "its port".into();
        }
        let (key, version) = (ApiKey::try_from(R::KEY).unwrap(), self.version::<R>());
        self.transcript.push(Answer { key, version, case: case.into(), fields });
    }

    /// Kafka's broker learns of its controller's changes a little later.
    pub fn await_partitions(&mut self, topic: &TopicName, count: usize) {
        let request = metadata_of(&[topic]).with_allow_auto_topic_creation(false);
        eventually("the broker knows of the change", || {
            let entry = self.client.ask(12, &request).topics.remove(0);
            let offsets = self.client.ask(1, &records::offset_at(topic, count as i32 - 1, -1));
            let is_served = count == 0 || offsets.topics[0].partitions[0].error_code == 0;
            if !entry.topic_id.is_nil()
                && self.ids.insert(topic.clone(), entry.topic_id) != Some(entry.topic_id)
            {
                self.alias(entry.topic_id, &format!("id-of-{}", topic.as_str()));
            }
            entry.partitions.len() == count && is_served
        });
    }

    /// Waits until Kafka's broker has all of its controller's changes so far.
    pub fn settle(&mut self) {
        self.create(&format!("marker-{}", self.transcript.len()), 1, &[]);
    }

    pub fn create(&mut self, stem: &str, partitions: i32, settings: &[(&str, &str)]) -> TopicName {
        let name = self.topic(stem);
        let request = CreateTopicsRequest::default()
            .with_topics(vec![new_topic(&name, partitions, settings)]);
        assert_eq!(self.arrange(&request).topics[0].error_code, 0, "{stem}");
        self.await_partitions(&name, partitions as usize);
        name
    }
}
