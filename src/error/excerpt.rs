//! Users' text in messages. The `uringlog` command includes this file too.

use std::fmt;

/// Every valid name of a topic or a group fits.
const LONGEST_WHOLE: usize = 255;
const PREFIX_LEN: usize = 64;

/// Prints as its text does, with `{}` or `{:?}`, but only the start of a long one.
pub struct Excerpt<'a>(pub &'a str);

impl Excerpt<'_> {
    pub fn is_whole(&self) -> bool {
        self.0.len() <= LONGEST_WHOLE
    }

    fn write(
        &self,
        f: &mut fmt::Formatter<'_>,
        write_text: fn(&str, &mut fmt::Formatter<'_>) -> fmt::Result,
    ) -> fmt::Result {
        if self.is_whole() {
            return write_text(self.0, f);
        }
        write_text(&self.0[..self.0.floor_char_boundary(PREFIX_LEN)], f)?;
        write!(f, "... ({} bytes)", self.0.len())
    }
}

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, fmt::Display::fmt)
    }
}

impl fmt::Debug for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, fmt::Debug::fmt)
    }
}

/// A path is cut only if it is too long to name a file.
pub fn path_excerpt(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    let is_possible =
        text.len() < libc::PATH_MAX as usize && path.iter().all(|name| name.len() <= LONGEST_WHOLE);
    if is_possible { text.into() } else { Excerpt(&text).to_string() }
}
