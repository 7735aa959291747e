//! Tells a wrong call (exit 2) from a failed run (exit 1).

use std::fmt;

use uringlog::Error;

/// The command line asks for something that cannot be done.
#[derive(Debug)]
pub struct WrongCall(pub String);

impl fmt::Display for WrongCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

/// Returns early with a [`WrongCall`].
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::failure::WrongCall(format!($($message)*)).into())
    };
}
pub(crate) use refuse;

pub fn is_wrong_call(error: &anyhow::Error) -> bool {
    error.is::<WrongCall>()
        || matches!(
            error.downcast_ref(),
            Some(
                Error::UnknownSetting { .. }
                    | Error::InvalidSetting { .. }
                    | Error::TooLarge { .. }
                    | Error::AtomicTooLarge { .. }
            )
        )
}

/// The error and its causes on one line, leaving out causes that a message already quotes.
pub fn describe(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
