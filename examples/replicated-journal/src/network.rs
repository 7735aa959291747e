//! Raft's messages, as JSON over HTTP: both the sending and the receiving.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{Method, StatusCode};
use axum::routing::post;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotOf, VoteOf};
use openraft::{AnyError, BasicNode, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::http::Http;
use crate::journal::{Journal, Types};
use crate::node::Raft;

/// More than a snapshot or a message of entries can take.
const LARGEST_MESSAGE: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
enum Message {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, Journal),
}

/// openraft leaves the encoding of an `AppendError` to the transport.
#[derive(Serialize, Deserialize)]
enum Rejection {
    Conflict { log_id: LogIdOf<Types>, hint: Option<Vec<LogIdOf<Types>>> },
    HigherVote(VoteOf<Types>),
}

impl From<AppendError<Types>> for Rejection {
    fn from(error: AppendError<Types>) -> Self {
        match error {
            AppendError::Conflict { log_id, hint } => {
                Self::Conflict { log_id, hint: hint.map(|it| it.log_ids) }
            }
            AppendError::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}

impl From<Rejection> for AppendError<Types> {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Conflict { log_id, hint } => {
                Self::Conflict { log_id, hint: hint.map(ConflictHint::new) }
            }
            Rejection::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}

pub fn routes(raft: Raft) -> Router {
    let receive = post(receive).layer(DefaultBodyLimit::max(LARGEST_MESSAGE));
    Router::new().route("/raft/{to}", receive).with_state(raft)
}

async fn receive(
    State(raft): State<Raft>,
    Path(to): Path<u64>,
    body: Bytes,
) -> Result<Vec<u8>, (StatusCode, String)> {
    let answer = async {
        // A new node may have the address of the node that it replaces, and must not vote for it.
        anyhow::ensure!(to == *raft.node_id(), "this is node {}, not node {to}", raft.node_id());
        Ok(match serde_json::from_slice(&body)? {
            Message::Append(request) => {
                let result = raft.append_entries(request).await?;
                serde_json::to_vec(&result.map_err(Rejection::from))
            }
            Message::PreVote(request) => serde_json::to_vec(&raft.pre_vote(request).await?),
            Message::Vote(request) => serde_json::to_vec(&raft.vote(request).await?),
            Message::Snapshot(vote, journal) => {
                let snapshot = Snapshot { meta: journal.applied.clone(), snapshot: journal };
                serde_json::to_vec(&raft.install_full_snapshot(vote, snapshot).await?)
            }
        }?)
    };
    answer.await.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}

pub struct Network(pub Http);

pub struct Peer {
    http: Http,
    url: String,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Peer {
        Peer { http: self.0.clone(), url: format!("http://{}/raft/{id}", node.addr) }
    }
}

impl Peer {
    async fn send<T: DeserializeOwned>(&self, message: Message) -> Result<T, Unreachable<Types>> {
        let answer = self.http.call(Method::POST, &self.url, &message).await;
        answer.map_err(|error| Unreachable::new(&AnyError::error(format_args!("{error:#}"))))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Journal;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let result: Result<_, Rejection> = self.send(Message::Append(request)).await?;
        Ok(result.map_err(AppendError::from))
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::PreVote(request)).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::Vote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Journal>,
        _cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.send(Message::Snapshot(vote, snapshot.snapshot)).await?)
    }
}
