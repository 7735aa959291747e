//! Topics' settings, read and changed by clients.

use std::collections::BTreeSet;
use std::sync::mpsc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use uringlog::{Topic, TopicConfig};

use crate::error::quoted;
use crate::node::Node;
use crate::refusal::{Refusal, code_and_message};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET_FOR_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

/// It bounds the endpoint's memory, so only the host may change it.
const HOSTS_ALONE: &str = "max.uncompressed.bytes";

fn invalid(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, reason)
}

pub fn set(config: TopicConfig, name: &str, value: Option<&str>) -> Result<TopicConfig, Refusal> {
    match (name, value.ok_or_else(|| invalid(format_args!("{} needs a value", quoted(name))))?) {
        // Tools set it as a matter of course.
        ("min.insync.replicas", "1") => Ok(config),
        ("min.insync.replicas", _) => {
            Err(invalid("uringlog is one node, so min.insync.replicas must be 1"))
        }
        (HOSTS_ALONE, value) if config.get(name).as_deref() != Some(value) => {
            Err(invalid(format_args!("{name} can be changed only by the host")))
        }
        (name, value) => Ok(config.set(name, value)?),
    }
}

pub fn entries(config: &TopicConfig) -> impl Iterator<Item = DescribeConfigsResourceResult> {
    config.settings().zip(TopicConfig::default().settings()).map(|((name, value), (_, default))| {
        DescribeConfigsResourceResult::default()
            .with_name(name.into())
            .with_config_source(if value == default { DEFAULT } else { SET_FOR_TOPIC })
            .with_value(Some(value.into()))
            .with_read_only(name == HOSTS_ALONE)
            .with_documentation(None)
    })
}

fn topic_of(node: &Node, resource_type: i8, name: &str) -> Result<Topic, Refusal> {
    match resource_type {
        TOPIC => node.topic(name),
        _ => Err(Refusal::new(ResponseError::InvalidRequest, "only topics have settings here")),
    }
}

pub fn describe(node: &Node, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
    for wanted in request.resources {
        if !seen.insert((wanted.resource_type, wanted.resource_name.clone())) {
            continue;
        }
        let config = match wanted.resource_type {
            // Tools ask for these in passing, and give up on an error.
            BROKER => Ok(None),
            other => topic_of(node, other, &wanted.resource_name).map(|topic| Some(topic.config())),
        };
        let keys = wanted.configuration_keys.unwrap_or_default();
        let settings = config.iter().flatten().flat_map(entries);
        let settings =
            settings.filter(|it| keys.is_empty() || keys.contains(&it.name)).map(|setting| {
                let itself = DescribeConfigsSynonym::default()
                    .with_name(setting.name.clone())
                    .with_value(setting.value.clone())
                    .with_source(setting.config_source);
                setting.with_synonyms(Vec::from_iter(request.include_synonyms.then_some(itself)))
            });
        let (code, message) = code_and_message(&config);
        results.push(
            DescribeConfigsResult::default()
                .with_resource_type(wanted.resource_type)
                .with_resource_name(wanted.resource_name)
                .with_error_code(code)
                .with_error_message(message)
                .with_configs(settings.collect()),
        );
    }
    DescribeConfigsResponse::default().with_results(results)
}

/// Changes the settings as they then are, so that a change by the host meanwhile is kept.
pub async fn apply(
    node: &Node,
    topic: &Topic,
    only_validates: bool,
    change: impl Fn(TopicConfig) -> Result<TopicConfig, Refusal> + Send + Sync + 'static,
) -> Result<(), Refusal> {
    node.engine.check_topic(topic.name(), &change(topic.config())?)?;
    if only_validates {
        return Ok(());
    }
    // The host's change can make ours impossible, and `alter` carries only the engine's errors.
    let (refuse, refusals) = mpsc::channel();
    let change_or_keep = move |present: TopicConfig| {
        Ok(change(present.clone()).map_err(|refusal| refuse.send(refusal)).unwrap_or(present))
    };
    topic.alter(change_or_keep).await?;
    refusals.try_recv().map_or(Ok(()), Err)
}

/// Whatever is not given goes back to its default.
pub async fn replace(node: &Node, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let mut responses = Vec::new();
    for wanted in request.resources {
        let replaced = async {
            let _changing = node.change_topics().await;
            let topic = topic_of(node, wanted.resource_type, &wanted.resource_name)?;
            let settings = wanted.configs;
            let replace = move |present: TopicConfig| {
                let defaults = TopicConfig::default()
                    .settings()
                    .filter(|(name, _)| *name != HOSTS_ALONE)
                    .try_fold(present, |config, (name, value)| config.set(name, &value))?;
                settings.iter().try_fold(defaults, |config, setting| {
                    set(config, &setting.name, setting.value.as_deref())
                })
            };
            apply(node, &topic, request.validate_only, replace).await
        };
        let (code, message) = code_and_message(&replaced.await);
        responses.push(
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(wanted.resource_type)
                .with_resource_name(wanted.resource_name)
                .with_error_code(code)
                .with_error_message(message),
        );
    }
    AlterConfigsResponse::default().with_responses(responses)
}

fn change(config: TopicConfig, change: &AlterableConfig) -> Result<TopicConfig, Refusal> {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    const APPEND: i8 = 2;
    const SUBTRACT: i8 = 3;
    let (name, value) = (change.name.as_str(), change.value.as_deref());
    match change.config_operation {
        SET => set(config, name, value),
        DELETE => match TopicConfig::default().get(name) {
            Some(default) => set(config, name, Some(&default)),
            None => Ok(config),
        },
        operation @ (APPEND | SUBTRACT) if name == "cleanup.policy" => {
            let present = config.get(name).unwrap_or_default();
            let mut words = BTreeSet::from_iter(present.split(','));
            for word in value.unwrap_or_default().split(',').map(str::trim) {
                if operation == APPEND {
                    words.insert(word)
                } else {
                    words.remove(word)
                };
            }
            set(config, name, Some(&Vec::from_iter(words).join(",")))
        }
        _ => Err(invalid(format_args!("{} can only be set or deleted", quoted(name)))),
    }
}

pub async fn amend(
    node: &Node,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let mut responses = Vec::new();
    for wanted in request.resources {
        let amended = async {
            let _changing = node.change_topics().await;
            let topic = topic_of(node, wanted.resource_type, &wanted.resource_name)?;
            let changes = wanted.configs;
            let amend = move |present| changes.iter().try_fold(present, change);
            apply(node, &topic, request.validate_only, amend).await
        };
        let (code, message) = code_and_message(&amended.await);
        responses.push(
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(wanted.resource_type)
                .with_resource_name(wanted.resource_name)
                .with_error_code(code)
                .with_error_message(message),
        );
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}
