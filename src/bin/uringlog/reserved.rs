//! The topic names that the engine and the endpoint keep for their own state.

use anyhow::Result;
use uringlog::Engine;

use crate::excerpt::Excerpt;
use crate::failure::wrong_call;
use crate::terminal::note;

const PREFIX: &str = "__uringlog_";
const ENDPOINTS_TOPIC: &str = "__uringlog_producers";

pub fn check_new_name(name: &str) -> Result<()> {
    // Kafka takes the two characters for the same.
    if name.replace('.', "_").starts_with(PREFIX) {
        return Err(wrong_call(format!(
            "invalid topic name {:?}: names that start with {PREFIX}, or with dots for its underscores, are reserved; choose another",
            Excerpt(name)
        )));
    }
    Ok(())
}

/// Names the topics that users have made under reserved names, which a plain list leaves out.
pub fn note_unlisted(engine: &Engine) {
    for topic in engine.reserved_topics().iter().filter(|topic| topic.name() != ENDPOINTS_TOPIC) {
        note(format_args!("note: the topic {} has a reserved name; --all lists it", topic.name()));
    }
}
