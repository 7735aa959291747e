//! What callers hand to a partition's writer: appends, and commands.
//!
//! An [`Append`] is checked against the `rules`, admitted to the [`AppendQueue`], and answered
//! through its [`Ticket`].

mod append;
mod append_queue;
mod chunk;
mod command;
mod rules;
mod ticket;

pub(crate) use append::Append;
pub(crate) use append_queue::{AppendQueue, Backlog, ProducerProgress, WakeWhen};
pub(crate) use chunk::Chunk;
pub(crate) use command::{Command, CommandReceiver, CommandSender, Refresh, Request, commands};
pub(crate) use rules::mergeable_record;
pub(crate) use ticket::{Failure, Generation, Ticket};
