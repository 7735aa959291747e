//! Errors as clients get them.

use std::fmt::Display;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uringlog::Error;

/// A message may quote a client's own text, and must still fit a response.
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub error: ResponseError,
    message: StrBytes,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl Display) -> Self {
        let message = message.to_string();
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned();
        Self { error, message: message.into() }
    }

    pub fn no_transactions(error: ResponseError) -> Self {
        Self::new(error, "uringlog does not support transactions; unset transactional.id")
    }

    pub fn code(&self) -> i16 {
        self.error.code()
    }

    pub fn message(&self) -> Option<StrBytes> {
        Some(self.message.clone())
    }
}

/// The two fields that most responses have for an outcome.
pub fn code_and_message<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code(), refusal.message()))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        use ResponseError as Code;
        let code = match &error {
            Error::UnknownTopic { .. } | Error::UnknownPartition { .. } => {
                Code::UnknownTopicOrPartition
            }
            Error::TopicExists { .. } => Code::TopicAlreadyExists,
            Error::InvalidTopicName { .. } => Code::InvalidTopicException,
            Error::InvalidSetting { name: "partitions", .. } => Code::InvalidPartitions,
            Error::InvalidSetting { name: "group.id", .. } => Code::InvalidGroupId,
            Error::InvalidSetting { name: "metadata", .. } => Code::OffsetMetadataTooLarge,
            Error::InvalidSetting { .. } | Error::UnknownSetting { .. } => Code::InvalidConfig,
            Error::TooLarge { .. } => Code::MessageTooLarge,
            Error::ExpandsTooFar { offsets, .. } if offsets.is_empty() => Code::MessageTooLarge,
            Error::InvalidRecord { .. } => Code::InvalidRecord,
            Error::InvalidTimestamp { .. } => Code::InvalidTimestamp,
            Error::GroupInUse { .. } => Code::NonEmptyGroup,
            Error::ReadOnly => Code::PolicyViolation,
            // The rest name the server's files, which are the operator's business.
            Error::OffsetOutOfRange { offset, valid, .. } => {
                let reason = format_args!("offset {offset} is outside {valid:?}");
                return Self::new(Code::OffsetOutOfRange, reason);
            }
            Error::PartitionFull { limit, .. } => {
                // Clients try again on this.
                let reason =
                    format_args!("the partition has reached its partition.max.bytes of {limit}");
                return Self::new(Code::KafkaStorageError, reason);
            }
            Error::Truncated { offset, .. } => {
                // Clients try again on this.
                let reason = format_args!("the log was truncated at offset {offset}");
                return Self::new(Code::KafkaStorageError, reason);
            }
            other => {
                tracing::warn!(%error, "a request failed in the engine");
                let code = match other {
                    Error::Corrupt { .. }
                    | Error::MissingOffsets { .. }
                    | Error::ExpandsTooFar { .. } => Code::CorruptMessage,
                    Error::Unsupported { .. } => Code::UnsupportedCompressionType,
                    _ => Code::KafkaStorageError,
                };
                return Self::new(code, "the storage engine failed; the broker's log says why");
            }
        };
        Self::new(code, error)
    }
}
