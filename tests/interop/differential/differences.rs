//! Each way in which the endpoint differs from Kafka on purpose.

pub struct Difference {
    pub what: &'static str,
    pub why: &'static str,
    /// It is given the request, its version, the case and the field, and then Kafka's value and ours.
    covers: fn(&str, [&str; 2]) -> bool,
}

/// The place in `KEPT` of the first difference that covers a field.
pub fn explain(place: &str, values: [&str; 2]) -> Option<usize> {
    KEPT.iter().position(|difference| (difference.covers)(place, values))
}

fn has_any(place: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| place.contains(part))
}

pub const KEPT: &[Difference] = &[
    Difference {
        what: "Error messages",
        why: "They are in our own words, and name our limits",
        covers: |place, _| has_any(place, &["error_message", "record_errors"]),
    },
    Difference {
        what: "The cluster's id, producers' ids, and the log directory's name and space",
        why: "Each broker has its own. The real path is not told to clients",
        covers: |place, _| {
            has_any(
                place,
                &[".cluster_id", ".producer_id", ".log_dir", "total_bytes", "usable_bytes"],
            )
        },
    },
    Difference {
        what: "Fewer requests and versions are offered, and no features",
        why: "The rest are for transactions, ACLs, newer groups, replicas and controllers",
        covers: |place, _| {
            place.starts_with("ApiVersions") && has_any(place, &[".api_keys", "features"])
        },
    },
    Difference {
        what: "A topic that is made on demand is described at once",
        why: "Kafka's error only makes the client ask again",
        covers: |place, _| place.contains("made on demand"),
    },
    Difference {
        what: "A refused write has no log start offset, and a repeated one no append time",
        why: "Clients use neither. Kafka gives that time even where the log does not stamp records",
        covers: |place, [_, ours]| {
            place.starts_with("Produce")
                && ours == "-1"
                && (place.ends_with("log_start_offset")
                    && has_any(
                        place,
                        &[
                            "a control batch",
                            "too far ahead",
                            "a gap",
                            "not from 0",
                            "the old epoch",
                        ],
                    )
                    || place.contains("a repeat") && place.ends_with("log_append_time_ms"))
        },
    },
    Difference {
        what: "A fetch ends with a whole batch",
        why: "Clients throw away the part of a batch that Kafka sends",
        covers: |place, [theirs, ours]| {
            place.contains("a batch and a half")
                && place.ends_with(".records")
                && theirs.starts_with(ours.trim_end_matches('"'))
        },
    },
    Difference {
        what: "No fetch session is granted",
        why: "It would cost memory for each client. Clients then name all their partitions each time",
        covers: |place, [_, ours]| place.ends_with(".session_id") && ours == "0",
    },
    Difference {
        what: "`index.interval.ms`, `max.uncompressed.bytes`, `retention.groups` and `partition.max.bytes` are described too",
        why: "They are the engine's own settings",
        covers: |place, [theirs, _]| {
            theirs == "absent"
                && has_any(
                    place,
                    &[
                        "[index.interval.ms]",
                        "[max.uncompressed.bytes]",
                        "[retention.groups]",
                        "[partition.max.bytes]",
                    ],
                )
        },
    },
    Difference {
        what: "`flush.ms`, `preallocate` and `message.timestamp.after.max.ms` have other defaults, and `min.insync.replicas` is a plain default",
        why: "They are the engine's, and there are no defaults for a cluster",
        covers: |place, _| {
            has_any(
                place,
                &[
                    "[flush.ms].value",
                    "[preallocate].value",
                    "after.max.ms].config_source",
                    "[min.insync.replicas].config_source",
                ],
            )
        },
    },
    Difference {
        what: "`min.insync.replicas` above 1, a compression level, tiered storage and a limit below -1 are refused; segments under 1 MiB are not",
        why: "A setting that would not be honoured is refused. The engine's ranges apply",
        covers: |place, _| {
            has_any(
                place,
                &[
                    "min.insync.replicas=2",
                    "zstd.level=9",
                    "retention.bytes=-2",
                    "segment.bytes=65536",
                ],
            )
        },
    },
    Difference {
        what: "A setting is its own only synonym, and the broker's settings are read-only",
        why: "They are given when the endpoint starts",
        covers: |place, _| {
            place.contains(".synonyms[")
                || place.contains("(the broker)") && place.ends_with(".read_only")
        },
    },
    Difference {
        what: "`cleanup.policy` is given back as `compact,delete` in either order",
        why: "The engine stores the policy, not its spelling",
        covers: |_, values| values == [r#""delete,compact""#, r#""compact,delete""#],
    },
    Difference {
        what: "Validating a new topic gives no id",
        why: "No topic would have that id",
        covers: |place, [_, ours]| {
            place.starts_with("CreateTopics")
                && !place.contains("seed")
                && place.ends_with(".topic_id")
                && ours.starts_with("00000000-")
        },
    },
    Difference {
        what: "A first JoinGroup is answered at once, not with `MEMBER_ID_REQUIRED`",
        why: "That saves a round trip. A newcomer that disconnects is dropped at once instead",
        covers: |place, _| place.contains("a first join"),
    },
    Difference {
        what: "A group that has only commits is of the kind `consumer`",
        why: "The kind is not stored, and tools list that kind",
        covers: |place, [theirs, ours]| {
            place.ends_with(".protocol_type") && [theirs, ours] == [r#""""#, r#""consumer""#]
        },
    },
    Difference {
        what: "A commit is given back with the partition's present leader epoch",
        why: "The engine has already checked it against earlier epochs",
        covers: |place, [_, ours]| place.ends_with("committed_leader_epoch") && ours == "0",
    },
];
