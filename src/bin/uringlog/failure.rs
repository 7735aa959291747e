//! Tells a wrong call (exit 2) from a failure (exit 1), and helps with mistyped names.

use std::process::ExitCode;
use std::{fmt, io};

use uringlog::Error;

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
        note(format_args!("error: {error:#}"));
    }
    ExitCode::from(if is_wrong_call(error) { 2 } else { 1 })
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
    let distance = |name: &Name| strsim::damerau_levenshtein(&given, &name.as_ref().to_lowercase());
    let is_near = |name: &Name| {
        distance(name) <= (given.len() / 3).max(1)
            || (given.len() > 2 && name.as_ref().starts_with(&given))
    };
    known.into_iter().filter(is_near).min_by_key(distance)
}

/// To follow a message that `given` is unknown. It is empty if nothing is near.
pub fn suggestion(given: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    nearest(given, known)
        .map_or_else(String::new, |name| format!("; did you mean {:?}?", name.as_ref()))
}
