//! What clients and operators call.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use openraft::async_runtime::watch::WatchReceiver;
use openraft::errors::{ClientWriteError, InitializeError, RaftError};
use openraft::storage::RaftLogReader;
use openraft::{BasicNode, ChangeMembers, EntryPayload, LogIdOptionExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::journal::{Append, Command, LONGEST_CLIENT, MOST_CLIENTS, Outcome, Types};
use crate::machine::Machine;
use crate::node::Raft;

/// An entry that is too large for the log would stop the leader, so requests are limited first.
const LARGEST_VALUE: usize = 64 * 1024;
const MOST_RECORDS: u64 = 1000;
/// A leader that has lost its majority would never answer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const MEMBERS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Node {
    raft: Raft,
    machine: Machine,
}

enum Refusal {
    Message(StatusCode, String),
    Redirect(String),
}

type Reply = Result<Json<Value>, Refusal>;

fn refuse(status: StatusCode, message: impl ToString) -> Refusal {
    Refusal::Message(status, message.to_string())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Message(status, message) => (status, message + "\n").into_response(),
            Self::Redirect(url) => Redirect::temporary(&url).into_response(),
        }
    }
}

pub fn routes(raft: Raft, machine: Machine) -> Router {
    Router::new()
        .route("/records", post(append).get(read).delete(delete))
        .route("/records/{offset}", get(read_one))
        .route("/members", put(set_members).post(initialize))
        .route("/status", get(status))
        .layer(DefaultBodyLimit::max(LARGEST_VALUE))
        .with_state(Node { raft, machine })
}

/// Waits for a write that only the leader can make, or sends the request on to the leader.
async fn as_leader<T>(
    uri: &Uri,
    timeout: Duration,
    write: impl Future<Output = Result<T, RaftError<Types, ClientWriteError<Types>>>>,
) -> Result<T, Refusal> {
    let unknown = |why: &str| {
        let message = format!("{why}; the request may yet take effect, so send the same one again");
        refuse(StatusCode::SERVICE_UNAVAILABLE, message)
    };
    match tokio::time::timeout(timeout, write).await {
        Ok(Ok(written)) => Ok(written),
        Ok(Err(error)) => Err(match error.forward_to_leader().map(|it| &it.leader_node) {
            Some(Some(leader)) => {
                let path = uri.path_and_query().map_or("/", |it| it.as_str());
                Refusal::Redirect(format!("http://{}{path}", leader.addr))
            }
            Some(None) => unknown("this node knows no leader"),
            None => unknown(&error.to_string()),
        }),
        Err(_) => Err(unknown("too few nodes have answered")),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sender {
    client: String,
    sequence: u64,
}

async fn append(
    State(node): State<Node>,
    uri: Uri,
    Query(from): Query<Sender>,
    value: String,
) -> Reply {
    if !(1..=LONGEST_CLIENT).contains(&from.client.len()) {
        return Err(refuse(
            StatusCode::BAD_REQUEST,
            format!("client takes 1 to {LONGEST_CLIENT} bytes"),
        ));
    }
    let append = Append { client: from.client, sequence: from.sequence, value };
    let known = node.machine.journal.borrow().known_outcome(&append);
    let outcome = match known {
        Some(outcome) => outcome,
        None => {
            as_leader(&uri, WRITE_TIMEOUT, node.raft.client_write(Command::Append(append)))
                .await?
                .data
        }
    };
    match outcome {
        Outcome::Stored { offset } => Ok(Json(json!({ "offset": offset }))),
        Outcome::Conflict { latest_sequence } => Err(refuse(
            StatusCode::CONFLICT,
            format!(
                "this is no retry of the client's latest append; use a sequence above {latest_sequence}"
            ),
        )),
        Outcome::TooManyClients => Err(refuse(
            StatusCode::INSUFFICIENT_STORAGE,
            format!("the journal has its {MOST_CLIENTS} clients; use the name of one of them"),
        )),
        Outcome::Done => Err(refuse(StatusCode::INTERNAL_SERVER_ERROR, "the append has no offset")),
    }
}

#[derive(Serialize)]
struct StoredRecord {
    offset: u64,
    #[serde(flatten)]
    append: Append,
}

impl Node {
    /// The committed records among `count` offsets, and the offset to go on from.
    async fn records(
        &self,
        from: Option<u64>,
        count: u64,
    ) -> Result<(Vec<StoredRecord>, u64), Refusal> {
        let (from, end) = {
            let journal = self.machine.journal.borrow();
            (from.unwrap_or(journal.start), journal.end())
        };
        let (mut log, end) = (self.machine.log.clone(), end.min(from.saturating_add(count)));
        let entries = log.limited_get_log_entries(from, end).await;
        let entries = entries.map_err(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        // The start is checked after the read, in case a purge has shortened what was read.
        let journal = self.machine.journal.borrow();
        if from < journal.start {
            return Err(refuse(
                StatusCode::GONE,
                format!("the records below {} are deleted", journal.start),
            ));
        }
        let next = entries.last().map_or(from, |last| last.log_id.index + 1);
        let records = entries.into_iter().filter_map(|entry| match entry.payload {
            EntryPayload::Normal(Command::Append(append))
                if journal.is_record(entry.log_id.index) =>
            {
                Some(StoredRecord { offset: entry.log_id.index, append })
            }
            _ => None,
        });
        Ok((records.collect(), next))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reading {
    from: Option<u64>,
}

async fn read(State(node): State<Node>, Query(Reading { from }): Query<Reading>) -> Reply {
    let (records, next) = node.records(from, MOST_RECORDS).await?;
    Ok(Json(json!({ "records": records, "next": next })))
}

async fn read_one(State(node): State<Node>, Path(offset): Path<u64>) -> Result<String, Refusal> {
    let (mut records, next) = node.records(Some(offset), 1).await?;
    let why = if next > offset {
        "that offset is not a record's"
    } else {
        "this node has no such offset yet"
    };
    records.pop().map(|it| it.append.value).ok_or_else(|| refuse(StatusCode::NOT_FOUND, why))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Deletion {
    before: u64,
}

async fn delete(
    State(node): State<Node>,
    uri: Uri,
    Query(Deletion { before }): Query<Deletion>,
) -> Reply {
    let end = node.raft.metrics().borrow_watched().last_log_index.map_or(0, |last| last + 1);
    let end = end.max(node.machine.journal.borrow().end());
    if before > end && node.raft.is_leader() {
        return Err(refuse(StatusCode::BAD_REQUEST, format!("the journal ends at {end}")));
    }
    as_leader(&uri, WRITE_TIMEOUT, node.raft.client_write(Command::DeleteBefore(before))).await?;
    Ok(status(State(node)).await)
}

/// Takes an object of ids and addresses.
fn parse_members(body: &[u8]) -> Result<BTreeMap<u64, BasicNode>, Refusal> {
    let bad = |why: &dyn ToString| {
        let expected = r#"expected members such as {"1":"127.0.0.1:7101"}"#;
        refuse(StatusCode::BAD_REQUEST, format!("{expected}: {}", why.to_string()))
    };
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let members: BTreeMap<u64, String> = serde_json::from_slice(body).map_err(|it| bad(&it))?;
    for address in members.values() {
        address.parse::<Authority>().map_err(|it| bad(&it))?;
    }
    if members.is_empty() {
        return Err(bad(&"there are none"));
    }
    Ok(members.into_iter().map(|(id, address)| (id, BasicNode::new(address))).collect())
}

async fn initialize(State(node): State<Node>, body: Bytes) -> Reply {
    let initialized = node.raft.initialize(parse_members(&body)?).await;
    initialized.map_err(|error| match error.api_error() {
        Some(InitializeError::NotAllowed(_)) => refuse(
            StatusCode::CONFLICT,
            "this node is in a cluster already; use PUT to change its members",
        ),
        _ => refuse(StatusCode::BAD_REQUEST, error),
    })?;
    Ok(status(State(node)).await)
}

async fn set_members(State(node): State<Node>, uri: Uri, body: Bytes) -> Reply {
    let members = parse_members(&body)?;
    let before = node.raft.metrics().borrow_watched().membership_config.clone();
    let is_voter = |id: u64| before.voter_ids().any(|voter| voter == id);
    let has_moved = |(id, old): &(&u64, &BasicNode)| members.get(id).is_some_and(|new| new != *old);
    if let Some((id, old)) = before.nodes().filter(has_moved).find(|(id, _)| is_voter(**id)) {
        return Err(refuse(
            StatusCode::CONFLICT,
            format!("node {id} is at {old}, and cannot move"),
        ));
    }
    let mut awaited = None;
    let change = async {
        // An earlier request that timed out may have left a learner with a wrong address.
        let is_stray =
            |(id, old): &(&u64, &BasicNode)| !is_voter(**id) && members.get(id) != Some(old);
        let strays = BTreeSet::from_iter(before.nodes().filter(is_stray).map(|(id, _)| *id));
        if !strays.is_empty() {
            node.raft.change_membership(ChangeMembers::RemoveNodes(strays), false).await?;
        }
        // A node votes only once it has caught up, so a wrong address cannot cost the majority.
        for (id, member) in members.iter().filter(|(id, _)| !is_voter(**id)) {
            let added = node.raft.add_learner(*id, member.clone(), false).await?.log_id;
            awaited = Some((id, member));
            while !has_reached(&node.raft, *id, added.index) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        awaited = None;
        node.raft.change_membership(BTreeSet::from_iter(members.keys().copied()), false).await
    };
    let changed = as_leader(&uri, MEMBERS_TIMEOUT, change).await;
    if let Some((id, member)) = awaited {
        let why = format!(
            "node {id} at {member} has not caught up; check its id and address, or ask again"
        );
        return Err(refuse(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    changed?;
    Ok(status(State(node)).await)
}

fn has_reached(raft: &Raft, id: u64, index: u64) -> bool {
    let metrics = raft.metrics();
    let replication = &metrics.borrow_watched().replication;
    replication.as_ref().and_then(|it| it.get(&id)).is_some_and(|it| it.next_index() > index)
}

async fn status(State(node): State<Node>) -> Json<Value> {
    let (metrics, journal) =
        (node.raft.metrics().borrow_watched().clone(), node.machine.journal.borrow());
    let config = &metrics.membership_config;
    let voters = config.nodes().filter(|(id, _)| config.voter_ids().any(|voter| voter == **id));
    Json(json!({
        "id": metrics.id,
        "leader": metrics.current_leader,
        "members": BTreeMap::from_iter(voters.map(|(id, member)| (id, &member.addr))),
        "start": journal.start,
        "end": journal.end(),
        "purged_below": metrics.purged.next_index(),
    }))
}
