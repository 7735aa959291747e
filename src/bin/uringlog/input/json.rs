//! One JSON record.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Field, Parsed, decode};
use crate::cli::Encoding;
use crate::excerpt::Excerpt;
use crate::units;

/// A field that is not known would be lost, and may be a slip.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(borrow, default, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
    key: Option<&'a RawValue>,
    timestamp: Option<&'a RawValue>,
    partition: Option<&'a RawValue>,
    headers: Option<Vec<Header<'a>>>,
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a header such as {"key":"h","value":"x"}"#)]
struct Header<'a> {
    key: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

fn even_null<'de, Input: Deserializer<'de>>(
    input: Input,
) -> Result<Option<&'de RawValue>, Input::Error> {
    Deserialize::deserialize(input).map(Some)
}

/// Without the line number, which is always 1.
fn explain(error: serde_json::Error) -> anyhow::Error {
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    // serde quotes a whole name or value, and then says what it expected.
    let (found, expected) = message.split_at(message.rfind(", expected ").unwrap_or(message.len()));
    anyhow!("{}{expected}", Excerpt(found))
}

/// A string's text, or `None` for any other JSON.
fn string(raw: &RawValue) -> Result<Option<Cow<'_, str>>> {
    Ok(match raw.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) if text.contains('\\') => {
            Some(serde_json::from_str::<String>(raw.get()).map_err(explain)?.into())
        }
        other => other.map(Cow::from),
    })
}

fn field<'a>(name: &str, raw: Option<&'a RawValue>, encoding: Encoding) -> Result<Field<'a>> {
    let Some(raw) = raw.filter(|raw| raw.get() != "null") else { return Ok(None) };
    Ok(Some(match string(raw).with_context(|| format!("in the {name}"))? {
        Some(Cow::Borrowed(text)) => decode(name, text.as_bytes().into(), encoding)?,
        Some(Cow::Owned(text)) => decode(name, text.into_bytes().into(), encoding)?,
        None => raw.get().as_bytes().into(),
    }))
}

/// Some programs write every number as a float, and some in quotes.
fn whole_number(text: &str) -> Option<i64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < (1u64 << 53) as f64;
    text.parse()
        .ok()
        .or_else(|| text.parse().ok().filter(is_exact).map(|number: f64| number as i64))
}

fn timestamp(raw: &RawValue) -> Result<i64> {
    let time = match string(raw)? {
        Some(text) => units::parse_instant(text.trim()),
        None => whole_number(raw.get()),
    };
    let expected = "whole milliseconds since 1970, or an RFC 3339 time since then";
    time.filter(|&time| time >= -1)
        .with_context(|| format!("the timestamp {:.40} is not {expected}", raw.get()))
}

fn partition(raw: &RawValue) -> Result<u32> {
    let number =
        whole_number(raw.get().trim_matches('"')).and_then(|number| number.try_into().ok());
    number.with_context(|| format!("the partition {:.40} is not a partition's number", raw.get()))
}

pub fn parse(line: &[u8], encoding: Encoding) -> Result<Option<Parsed<'_>>> {
    let text = str::from_utf8(line).map_err(|error| {
        anyhow!("byte {} is not UTF-8, which JSON must be", error.valid_up_to() + 1)
    })?;
    match text.trim_start().as_bytes() {
        [] => return Ok(None),
        [b'{', ..] => {}
        [b'[', ..] => {
            bail!("expected one object on each line, not an array; `jq -c '.[]'` gives that")
        }
        _ => bail!(r#"expected one object on each line, such as {{"value":"v"}}"#),
    }
    let line: Line<'_> = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => anyhow!("the object does not end on its line; `jq -c .` puts each on one"),
        false => explain(error),
    })?;
    let value = line.value.context("it has no \"value\"; give null for none")?;
    let headers = line.headers.into_iter().flatten();
    let headers = headers.map(|header| Ok((header.key, field("header", header.value, encoding)?)));
    Ok(Some(Parsed {
        partition: line.partition.map(partition).transpose()?,
        timestamp: line.timestamp.map(timestamp).transpose()?,
        key: field("key", line.key, encoding)?,
        value: field("value", Some(value), encoding)?,
        headers: headers.collect::<Result<_>>()?,
    }))
}
