//! Prints records.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use uringlog::{Partition, RecordRef};

use crate::cli::{Encoding, Format, FormatArgs};
use crate::terminal::{push_json_string, push_visible};

const BUFFER_LEN: usize = 64 * 1024;

pub struct Printer {
    args: FormatArgs,
    is_terminal: bool,
    buffer: Vec<u8>,
}

impl Printer {
    pub fn new(args: &FormatArgs) -> Self {
        Self { args: args.clone(), is_terminal: io::stdout().is_terminal(), buffer: Vec::new() }
    }

    /// A record that fails leaves no part of itself.
    pub fn print(&mut self, partition: &Partition, record: &RecordRef<'_>) -> Result<()> {
        let start = self.buffer.len();
        if self.args.format == Format::Lines {
            self.push_line(record);
        } else if let Err(error) = self.push_json(partition, record) {
            self.buffer.truncate(start);
            return Err(error.context(format!(
                "partition {}, offset {}",
                partition.index(),
                record.offset()
            )));
        }
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER_LEN { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut out = io::stdout().lock();
        // If it fails the bytes stay, so that no later flush can pass them off as printed.
        out.write_all(&self.buffer).and_then(|()| out.flush()).context("cannot print")?;
        self.buffer.clear();
        Ok(())
    }

    fn push_line(&mut self, record: &RecordRef<'_>) {
        let Self { args, is_terminal, buffer } = self;
        let push = |buffer: &mut Vec<u8>, bytes: Option<&[u8]>| match (bytes, args.encoding) {
            (None, _) => {}
            (Some(bytes), Encoding::Base64) => {
                buffer.extend(BASE64_STANDARD.encode(bytes).as_bytes())
            }
            (Some(bytes), Encoding::Utf8) if *is_terminal => push_visible(buffer, bytes),
            (Some(bytes), Encoding::Utf8) => buffer.extend_from_slice(bytes),
        };
        if let Some(separator) = &args.key_separator {
            push(buffer, record.key());
            buffer.extend(separator.as_bytes());
        }
        push(buffer, record.value());
    }

    fn push_field(&mut self, name: &str, bytes: Option<&[u8]>) -> Result<()> {
        match (bytes, self.args.encoding) {
            (None, _) => self.buffer.extend(b"null"),
            (Some(bytes), Encoding::Base64) => {
                write!(self.buffer, "\"{}\"", BASE64_STANDARD.encode(bytes))?
            }
            (Some(bytes), Encoding::Utf8) => {
                let text = str::from_utf8(bytes)
                    .ok()
                    .with_context(|| format!("its {name} is not UTF-8; use --encoding base64"))?;
                push_json_string(&mut self.buffer, text);
            }
        }
        Ok(())
    }

    fn push_json(&mut self, partition: &Partition, record: &RecordRef<'_>) -> Result<()> {
        // A topic's name needs no escapes.
        write!(
            self.buffer,
            r#"{{"topic":"{}","partition":{},"offset":{},"timestamp":{},"key":"#,
            partition.topic().name(),
            partition.index(),
            record.offset(),
            record.timestamp()
        )?;
        self.push_field("key", record.key())?;
        self.buffer.extend(br#","value":"#);
        self.push_field("value", record.value())?;
        self.buffer.extend(br#","headers":["#);
        for (number, header) in record.headers().enumerate() {
            let name = str::from_utf8(header.name_bytes())
                .ok()
                .context("a header's name is not UTF-8; `uringlog dump` shows it")?;
            self.buffer.extend(if number == 0 { &br#"{"key":"#[..] } else { br#",{"key":"# });
            push_json_string(&mut self.buffer, name);
            self.buffer.extend(br#","value":"#);
            self.push_field("header", header.value())?;
            self.buffer.push(b'}');
        }
        self.buffer.extend(b"]}");
        Ok(())
    }
}
