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

use super::NODE_ID;
use super::settings::{self, Kind, Setting, invalid, set};
use crate::error::quoted;
use crate::node::{Node, check_not_internal};
use crate::refusal::{Refusal, code_and_message};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET_FOR_TOPIC: i8 = 1;
const SET_FOR_BROKER: i8 = 4;
const DEFAULT: i8 = 5;

fn entry(setting: Setting, source_if_set: i8) -> DescribeConfigsResourceResult {
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_config_source(if setting.is_default { DEFAULT } else { source_if_set })
        .with_value(Some(setting.value.into()))
        .with_read_only(setting.is_read_only)
        .with_config_type(setting.kind as i8)
        .with_documentation(None)
}

pub fn entries(
    config: &TopicConfig,
) -> impl Iterator<Item = DescribeConfigsResourceResult> + use<> {
    settings::of_topic(config).into_iter().map(|setting| entry(setting, SET_FOR_TOPIC))
}

fn entries_of(
    node: &Node,
    resource_type: i8,
    name: &str,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    match resource_type {
        // The defaults for a whole cluster that were set while it ran.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == NODE_ID.to_string() => Ok(settings::of_broker(&node.config.settings)
            .into_iter()
            .map(|it| entry(it, SET_FOR_BROKER))
            .collect()),
        BROKER => Err(Refusal::new(ResponseError::InvalidRequest, "the only broker is 1")),
        _ => Ok(entries(&topic_of(node, resource_type, name)?.config()).collect()),
    }
}

fn check_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| {
        Err(Refusal::new(
            ResponseError::InvalidRequest,
            format_args!("{} is given twice", quoted(name)),
        ))
    })
}

fn topic_of(node: &Node, resource_type: i8, name: &str) -> Result<Topic, Refusal> {
    match resource_type {
        TOPIC => node.validly_named_topic(name).and_then(check_not_internal),
        _ => Err(Refusal::new(
            ResponseError::InvalidRequest,
            "only topics have settings that clients can change",
        )),
    }
}

pub fn describe(node: &Node, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
    for wanted in request.resources {
        if !seen.insert((wanted.resource_type, wanted.resource_name.clone())) {
            continue;
        }
        let config = entries_of(node, wanted.resource_type, &wanted.resource_name);
        let keys = wanted.configuration_keys.unwrap_or_default();
        let settings = config.iter().flatten().cloned();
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
            check_distinct(settings.iter().map(|it| it.name.as_str()))?;
            let replace = move |present: TopicConfig| {
                settings.iter().try_fold(settings::unset_all(present)?, |config, setting| {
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
        SET | APPEND | SUBTRACT if value.is_none() => Err(Refusal::new(
            ResponseError::InvalidRequest,
            format_args!("{} needs a value", quoted(name)),
        )),
        SET => set(config, name, value),
        DELETE => settings::unset(config, name),
        operation @ (APPEND | SUBTRACT) => {
            let mut lists =
                settings::of_topic(&config).into_iter().filter(|it| it.kind == Kind::List);
            let Some(list) = lists.find(|list| list.name == name) else {
                return Err(invalid(format_args!("{} can only be set or deleted", quoted(name))));
            };
            let mut words = BTreeSet::from_iter(list.value.split_terminator(','));
            for word in value.unwrap_or_default().split(',').map(str::trim) {
                if operation == APPEND {
                    words.insert(word)
                } else {
                    words.remove(word)
                };
            }
            set(config, name, Some(&Vec::from_iter(words).join(",")))
        }
        _ => Err(Refusal::new(ResponseError::InvalidRequest, "no such operation")),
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
            check_distinct(changes.iter().map(|it| it.name.as_str()))?;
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
