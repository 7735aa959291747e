//! SASL/PLAIN. Until it succeeds, only small requests about versions and logging in are decoded.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateResponse, SaslHandshakeResponse};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite};

use super::frames;
use crate::api::{Session, versions};
use crate::wire::{APIS, Call, Checked, Request};

const LARGEST_REQUEST: usize = 8 << 10;
/// As in Kafka. The connection keeps its place meanwhile, so `max.connections` bounds the rate of guesses.
const DELAY_AFTER_FAILURE: Duration = Duration::from_millis(100);
const MECHANISM: &str = "PLAIN";

fn denied(reason: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason)
}

async fn check_token(session: &Session, token: &[u8]) -> io::Result<()> {
    let parts = Vec::from_iter(token.split(|&byte| byte == 0));
    let is_right = match parts[..] {
        [acting_as, name, password] if acting_as.is_empty() || acting_as == name => {
            let known =
                str::from_utf8(name).ok().and_then(|it| session.node.config.passwords.get(it));
            known.is_some_and(|known| known.as_bytes().ct_eq(password).into())
        }
        _ => false,
    };
    if !is_right {
        tokio::time::sleep(DELAY_AFTER_FAILURE).await;
        return Err(denied("wrong user name or password"));
    }
    Ok(())
}

pub async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    session: &mut Session,
) -> io::Result<()> {
    let not_logged_in = || denied("it did not log in; the broker needs SASL/PLAIN");
    let mut has_mechanism = false;
    loop {
        let checked =
            Checked::new(frames::read(stream, LARGEST_REQUEST, &session.budget).await?.bytes)?;
        if !matches!(
            APIS[checked.api].key,
            ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate
        ) {
            return Err(not_logged_in());
        }
        let Call { envelope, request, .. } = checked.decode()?;
        match request {
            Request::ApiVersions(request) => {
                frames::write(stream, &versions::answer(session, envelope, &request)?).await?
            }
            Request::SaslHandshake(request) if !has_mechanism => {
                has_mechanism = request.mechanism == *MECHANISM;
                let response = SaslHandshakeResponse::default()
                    .with_error_code(if has_mechanism {
                        0
                    } else {
                        ResponseError::UnsupportedSaslMechanism.code()
                    })
                    .with_mechanisms(vec![MECHANISM.into()]);
                frames::write(stream, &envelope.seal(response)?).await?;
                if !has_mechanism {
                    return Err(denied("it asked for a SASL mechanism other than PLAIN"));
                }
                if envelope.version == 0 {
                    // The token and its empty answer travel bare.
                    let token = frames::read(stream, LARGEST_REQUEST, &session.budget).await?;
                    check_token(session, &token.bytes).await?;
                    return frames::write(stream, &[0; 4]).await;
                }
            }
            Request::SaslAuthenticate(request) if has_mechanism => {
                let outcome = check_token(session, &request.auth_bytes).await;
                let message = outcome.as_ref().err().map(|error| error.to_string().into());
                let response = SaslAuthenticateResponse::default()
                    .with_error_code(if outcome.is_ok() {
                        0
                    } else {
                        ResponseError::SaslAuthenticationFailed.code()
                    })
                    .with_error_message(message);
                frames::write(stream, &envelope.seal(response)?).await?;
                return outcome;
            }
            _ => return Err(not_logged_in()),
        }
    }
}
