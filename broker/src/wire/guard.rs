//! Walks a request before it is decoded, allocating nothing.
//!
//! `kafka-protocol` reserves room for as many elements as an array claims, so a few bytes could
//! abort the process. A request that passes here holds every element that it claims, and not too
//! many. The walk must read lengths exactly as that crate does.

use bytes::Buf;

/// A decoded element can take a hundred times the bytes that it arrived in.
const MOST_ELEMENTS: usize = 100_000;
/// Kafka's limit in every version, since the old form of an answer could hold no more.
const LONGEST_TEXT: usize = i16::MAX as usize;

pub(super) enum Field {
    Fixed(usize),
    Text,
    Blob,
    /// An array of plain values.
    List(&'static Field),
    /// An array whose elements have these fields, and tags.
    Structs(&'static [Field]),
    Since(i16, &'static Field),
    Until(i16, &'static Field),
    /// A tag that the decoder knows. It reads the value without regard to the stated length.
    Tagged(usize, &'static Field),
    Struct(&'static [Field]),
}

pub(super) struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    /// Lengths are varints, and structures end in tagged fields.
    is_flexible: bool,
    elements: usize,
}

/// The number of array elements and tags in the request, if it is well formed.
pub(super) fn count_elements(
    frame: &[u8],
    fields: &[Field],
    version: i16,
    is_flexible: bool,
) -> Option<usize> {
    // The client id has the old form in every version.
    let mut walk = Walk { rest: frame, version, is_flexible: false, elements: 0 };
    walk.structure(&[Field::Fixed(8), Field::Text])?;
    walk.is_flexible = is_flexible;
    walk.tags(&[])?;
    walk.structure(fields)?;
    Some(walk.elements)
}

impl Walk<'_> {
    fn skip(&mut self, len: usize) -> Option<()> {
        self.rest.split_off(..len).map(drop)
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0u64;
        for shift in (0..35).step_by(7) {
            let byte = self.rest.try_get_u8().ok()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).ok().map(|value| value as usize);
            }
        }
        None
    }

    /// A length or a count, with null as zero. `width` is its size in the old form.
    fn length(&mut self, width: usize) -> Option<usize> {
        if self.is_flexible {
            return Some(self.varint()?.saturating_sub(1));
        }
        let length = match width {
            2 => self.rest.try_get_i16().ok()?.into(),
            _ => self.rest.try_get_i32().ok()?,
        };
        (length >= -1).then_some(length.max(0) as usize)
    }

    fn repeat(
        &mut self,
        count: usize,
        mut element: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.elements = self.elements.checked_add(count).filter(|&all| all <= MOST_ELEMENTS)?;
        (0..count).try_for_each(|_| element(self))
    }

    fn tags(&mut self, fields: &[Field]) -> Option<()> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        self.repeat(count, |walk| {
            let (tag, len) = (walk.varint()?, walk.varint()?);
            match fields.iter().find(|it| matches!(it, Field::Tagged(known, _) if *known == tag)) {
                Some(Field::Tagged(_, value)) => walk.field(value),
                _ => walk.skip(len),
            }
        })
    }

    fn structure(&mut self, fields: &[Field]) -> Option<()> {
        fields.iter().try_for_each(|field| self.field(field))?;
        self.tags(fields)
    }

    fn field(&mut self, field: &Field) -> Option<()> {
        match *field {
            Field::Fixed(len) => self.skip(len),
            Field::Text => {
                self.length(2).filter(|&len| len <= LONGEST_TEXT).and_then(|len| self.skip(len))
            }
            Field::Blob => self.length(4).and_then(|len| self.skip(len)),
            Field::List(element) => {
                self.length(4).and_then(|count| self.repeat(count, |walk| walk.field(element)))
            }
            Field::Structs(fields) => {
                self.length(4).and_then(|count| self.repeat(count, |walk| walk.structure(fields)))
            }
            Field::Since(first, field) if self.version >= first => self.field(field),
            Field::Until(last, field) if self.version <= last => self.field(field),
            Field::Struct(fields) => self.structure(fields),
            Field::Since(..) | Field::Until(..) | Field::Tagged(..) => Some(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;

    use super::*;
    use crate::wire::{APIS, Checked};

    /// Writes a request from its fields alone.
    struct Sample {
        bytes: Vec<u8>,
        version: i16,
        is_flexible: bool,
        random: fastrand::Rng,
    }

    impl Sample {
        fn length(&mut self, width: usize) -> u8 {
            let length = self.random.u8(1..4);
            match self.is_flexible {
                true => self.bytes.put_u8(length + 1),
                false => self.bytes.put_uint(length.into(), width),
            }
            length
        }

        fn structure(&mut self, fields: &[Field]) {
            fields.iter().for_each(|field| self.field(field));
            if self.is_flexible {
                self.bytes.extend([1, 99, 2, 7, 7]);
            }
        }

        fn field(&mut self, field: &Field) {
            match *field {
                // Taken for a length, it would run past the end.
                Field::Fixed(len) => self.bytes.put_bytes(0x7f, len),
                Field::Text => (0..self.length(2)).for_each(|_| self.bytes.push(b'x')),
                Field::Blob => (0..self.length(4)).for_each(|_| self.bytes.push(b'x')),
                Field::List(element) => (0..self.length(4)).for_each(|_| self.field(element)),
                Field::Structs(fields) => (0..self.length(4)).for_each(|_| self.structure(fields)),
                Field::Since(first, field) if self.version >= first => self.field(field),
                Field::Until(last, field) if self.version <= last => self.field(field),
                Field::Struct(fields) => self.structure(fields),
                Field::Since(..) | Field::Until(..) | Field::Tagged(..) => {}
            }
        }
    }

    /// Ten for each version of each request.
    fn samples() -> Vec<Vec<u8>> {
        let mut samples = Vec::new();
        for api in &APIS {
            for (version, seed) in api.versions.clone().flat_map(|it| (0..10).map(move |n| (it, n)))
            {
                let is_flexible = api.key.request_header_version(version) >= 2;
                let bytes = [0, api.key as u8, 0, version as u8, 0, 0, 0, 1, 0, 1, b'c'].into();
                let random = fastrand::Rng::with_seed(seed);
                let mut sample = Sample { bytes, version, is_flexible, random };
                sample.structure(&[]);
                sample.structure(api.fields);
                samples.push(sample.bytes);
            }
        }
        samples
    }

    fn decodes(frame: &[u8]) -> bool {
        Checked::new(frame.to_vec().into()).and_then(Checked::decode).is_ok()
    }

    #[test]
    fn the_walk_and_the_decoder_end_on_the_same_byte_in_every_version() {
        for sample in samples() {
            assert!(decodes(&sample), "{sample:?}");
            let mut checked = Checked::new(sample.clone().into()).unwrap();
            checked.frame.truncate(sample.len() - 1);
            assert!(Checked::new(checked.frame.clone()).is_err(), "{sample:?}");
            assert!(checked.decode().is_err(), "{sample:?}");
        }
    }

    /// One that reached the decoder would ask for hundreds of gigabytes, and abort.
    #[test]
    fn a_huge_count_at_any_position_is_never_believed() {
        let mut refused = 0;
        for sample in samples().iter().step_by(10) {
            for at in 8..sample.len() {
                for huge in [&[0x7f, 0xff, 0xff, 0xff][..], &[0xff, 0xff, 0xff, 0xff, 0x0f]] {
                    let rest = sample.get(at + huge.len()..).unwrap_or_default();
                    refused += u32::from(!decodes(&[&sample[..at], huge, rest].concat()));
                }
            }
        }
        assert!(refused > 1000);
    }

    #[test]
    fn tags_within_a_tag_are_counted() {
        // Fetch 16 with no topics, whose tag 1 claims no bytes and has two tags of its own.
        let start = [0, 1, 0, 16, 0, 0, 0, 1, 0, 0, 0];
        let fetch =
            [&start[..], &[0; 21], &[1, 1, 1], &[1, 1, 0], &[0; 12], &[2, 7, 0, 8, 0]].concat();
        assert!(decodes(&fetch));
        assert_eq!(count_elements(&fetch, APIS[1].fields, 16, true), Some(3));
    }

    #[test]
    fn text_that_an_old_answer_could_not_hold_is_refused() {
        for (length, is_allowed) in [(0x80, true), (0x81, false)] {
            let start = [0, 10, 0, 3, 0, 0, 0, 1, 0, 0, 0, length, 0x80, 2];
            let key = vec![b'x'; LONGEST_TEXT + usize::from(!is_allowed)];
            assert_eq!(decodes(&[&start[..], &key, &[0, 0]].concat()), is_allowed);
        }
    }

    #[test]
    fn a_request_may_have_only_so_many_elements_even_if_all_are_there() {
        for (count, is_allowed) in [(MOST_ELEMENTS, true), (MOST_ELEMENTS + 1, false)] {
            let mut metadata = vec![0, 3, 0, 0, 0, 0, 0, 1, 0, 0];
            metadata.put_u32(count as u32);
            metadata.put_bytes(0, 2 * count);
            assert_eq!(decodes(&metadata), is_allowed);
        }
    }
}
