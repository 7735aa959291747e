//! Tells a wrong call (exit 2) from a failure (exit 1), and helps with mistyped names.

use std::process::ExitCode;
use std::{fmt, io};

use uringlog::{EngineConfig, Error};

use crate::terminal::note;

/// The command line asks for something that cannot be done.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

/// A failure that needs no more words.
#[derive(Debug, thiserror::Error)]
#[error("it failed")]
pub struct Quiet;

pub fn wrong_call(message: impl fmt::Display) -> anyhow::Error {
    WrongCall(message.to_string()).into()
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    if !error.is::<Quiet>() {
        let message = format!("{error:#}");
        note(format_args!("error: {message}"));
        if !error.is::<WrongCall>() {
            note_how_to_set(&message);
        }
    }
    ExitCode::from(if is_wrong_call(error) { 2 } else { 1 })
}

/// The library's advice names engine settings, and knows nothing of our flags.
fn note_how_to_set(message: &str) {
    // The names that have no dot are ordinary words too.
    let is_named = |name: &&str| name.contains('.') && message.contains(name);
    if let Some(name) = EngineConfig::setting_names().find(is_named) {
        note(format_args!("note: `--set {name}=VALUE` changes that setting"));
    }
}

pub fn is_wrong_call(error: &anyhow::Error) -> bool {
    error.is::<WrongCall>()
        || matches!(
            error.downcast_ref(),
            Some(Error::InvalidSetting { .. } | Error::InvalidTopicName { .. })
        )
}

/// The one of `known` that `given` most likely was meant to be.
pub fn nearest<Name: AsRef<str>>(
    given: &str,
    known: impl IntoIterator<Item = Name>,
) -> Option<Name> {
    let given = given.to_lowercase();
    let (len, furthest) = (given.chars().count(), (given.len() / 3).max(1));
    let distance_if_near = |name: Name| {
        let known = name.as_ref().to_lowercase();
        let is_prefix = given.len() > 2 && known.starts_with(&given);
        // A distance costs the product of the lengths, and is at least their difference.
        if !is_prefix && len.abs_diff(known.chars().count()) > furthest.min(known.len()) {
            return None;
        }
        let distance = strsim::damerau_levenshtein(&given, &known);
        (is_prefix || distance <= furthest).then_some((distance, name))
    };
    let near = known.into_iter().filter_map(distance_if_near);
    near.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// To follow a message that `given` is unknown. It is empty if nothing is near.
pub fn suggestion(given: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    nearest(given, known)
        .map_or_else(String::new, |name| format!("; did you mean {:?}?", name.as_ref()))
}
