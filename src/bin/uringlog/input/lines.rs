//! Reads whole lines as they come, on a thread of its own so that a wait can be interrupted.

use std::io::{self, Read};

use anyhow::{Result, anyhow};
use futures_channel::mpsc::{self, Receiver, Sender};
use futures_lite::future::block_on;

use crate::threads;

const READ_LEN: usize = 128 * 1024;

/// Each item is some whole lines. An error is about the line after those, and is the last item.
pub fn read_blocks(
    mut input: impl Read + Send + 'static,
    longest_line: usize,
) -> Result<Receiver<Result<Vec<u8>>>> {
    let (mut sender, receiver) = mpsc::channel(2);
    threads::start(move || {
        let (mut buffer, mut unfinished) = (vec![0; READ_LEN], Vec::new());
        loop {
            let bytes = match input.read(&mut buffer) {
                Ok(0) => return send(&mut sender, Ok(unfinished)),
                Ok(count) => &buffer[..count],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return send(&mut sender, Err(anyhow!("cannot read it: {error}"))),
            };
            let (lines, rest) =
                bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |last| last + 1));
            if !lines.is_empty() {
                unfinished.extend_from_slice(lines);
                send(&mut sender, Ok(std::mem::take(&mut unfinished)));
            }
            unfinished.extend_from_slice(rest);
            if unfinished.len() > longest_line || sender.is_closed() {
                let error = anyhow!(
                    "it is over {longest_line} bytes long, which is more than the topic's max.message.bytes or max.uncompressed.bytes allows"
                );
                return send(&mut sender, Err(error));
            }
        }
    })?;
    Ok(receiver)
}

fn send(sender: &mut Sender<Result<Vec<u8>>>, item: Result<Vec<u8>>) {
    let has_room = block_on(std::future::poll_fn(|cx| sender.poll_ready(cx)));
    let _nobody_is_reading = has_room.and_then(|()| sender.start_send(item));
}

/// The lines of a block, without their endings.
pub fn split(mut block: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = memchr::memchr(b'\n', block).map_or(block.len(), |end| end + 1);
        match block.split_off(..len)? {
            [] => None,
            [line @ .., b'\r', b'\n'] | [line @ .., b'\n'] | line => Some(line),
        }
    })
}
