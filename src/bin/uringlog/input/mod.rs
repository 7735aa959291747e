//! Turns lines of input into records.

mod json;
pub mod lines;

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::cli::{Encoding, Format, FormatArgs};
use crate::excerpt::Excerpt;

type Field<'a> = Option<Cow<'a, [u8]>>;

/// A record that borrows what it can from its line.
#[derive(Default)]
pub struct Parsed<'a> {
    pub partition: Option<u32>,
    pub timestamp: Option<i64>,
    pub key: Field<'a>,
    pub value: Field<'a>,
    pub headers: Vec<(String, Field<'a>)>,
}

impl Parsed<'_> {
    /// No less than it takes in a batch.
    pub fn size(&self) -> usize {
        let len = |field: &Field<'_>| 5 + field.as_ref().map_or(0, |bytes| bytes.len());
        let headers = self.headers.iter().map(|(name, value)| 5 + name.len() + len(value));
        26 + len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }
}

fn decode<'a>(name: &str, text: Cow<'a, [u8]>, encoding: Encoding) -> Result<Cow<'a, [u8]>> {
    const PADDED_OR_NOT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    match encoding {
        Encoding::Utf8 => Ok(text),
        Encoding::Base64 => match PADDED_OR_NOT.decode(text.trim_ascii()) {
            Ok(bytes) => Ok(bytes.into()),
            Err(error) => Err(anyhow!("the {name} is not base64: {error}")),
        },
    }
}

/// `None` for a line that stands for no record. `line` has no line ending.
pub fn parse<'a>(line: &'a [u8], is_first: bool, args: &FormatArgs) -> Result<Option<Parsed<'a>>> {
    let line = match line {
        [0xef, 0xbb, 0xbf, rest @ ..] if is_first || args.format == Format::Json => rest,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] if is_first => {
            bail!("the input is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`")
        }
        _ => line,
    };
    if args.format == Format::Json {
        return json::parse(line, args.encoding);
    }
    let (key, value) = match &args.key_separator {
        None => (None, line),
        Some(separator) => {
            let at = memchr::memmem::find(line, separator.as_bytes())
                .with_context(|| format!("it has no key separator {:?}", Excerpt(separator)))?;
            (Some(decode("key", line[..at].into(), args.encoding)?), &line[at + separator.len()..])
        }
    };
    Ok(Some(Parsed {
        key,
        value: Some(decode("value", value.into(), args.encoding)?),
        ..Parsed::default()
    }))
}
