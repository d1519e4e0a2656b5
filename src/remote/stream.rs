//! Following a stream of server-sent events, across restarts of the server.

use std::{num::NonZeroUsize, ops::ControlFlow};

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, sleep, timeout};

use super::client::HttpClient;
use crate::{
    error::Error,
    limits::{RETRY_PAUSE, SERVER_TIMEOUT},
};

type Visit<'a> = &'a mut dyn FnMut(&str) -> Result<ControlFlow<()>, Error>;

#[derive(Default)]
struct Position {
    /// The id of the last event that was shown.
    last_id: Option<String>,
    /// When the connection was lost, if it has not been restored since.
    lost_at: Option<Instant>,
}

impl HttpClient {
    /// Passes `visit` the data of each event once, until the stream ends or `visit` breaks.
    pub async fn follow(
        &self,
        path: &[&str],
        query: &impl Serialize,
        remark: &dyn Fn(&str),
        visit: Visit<'_>,
    ) -> Result<(), Error> {
        let mut position = Position::default();
        loop {
            let mut request = self.request(Method::GET, path, query)?;
            if let Some(last_id) = &position.last_id {
                request = request.header("Last-Event-ID", last_id);
            }
            match (self.listen(request, &mut position, visit).await, position.lost_at) {
                (Ok(shown), _) => return shown,
                (Err(error @ Error::Server(_)), None) => {
                    remark(&format!("{error}; still trying"));
                    position.lost_at = Some(Instant::now());
                }
                (Err(Error::Server(_)), Some(since)) if since.elapsed() < SERVER_TIMEOUT => {}
                (Err(error), _) => return Err(error),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The outer error is the connection's, and the inner one is from `visit`.
    async fn listen(
        &self,
        request: RequestBuilder,
        position: &mut Position,
        visit: Visit<'_>,
    ) -> Result<Result<(), Error>, Error> {
        let silent = |_| self.failed("has gone silent");
        let mut response = timeout(SERVER_TIMEOUT, self.send(request, "")).await.map_err(silent)??;
        // A server-sent event holds a whole history event, which can exceed the decoder's default limit of 512 KiB.
        let mut decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
        loop {
            let chunk = timeout(SERVER_TIMEOUT, response.chunk()).await.map_err(silent)?;
            let Some(mut chunk) = chunk.map_err(|error| self.request_error(&error, ""))? else {
                return Ok(Ok(()));
            };
            position.lost_at = None;
            while let Some(event) = decoder.next(&mut chunk) {
                let Ok(SseEvent::Message(event)) = event else { continue };
                match visit(&event.data) {
                    Ok(ControlFlow::Continue(())) => {
                        position.last_id = event.last_event_id.map(|id| id.to_string())
                    }
                    ended => return Ok(ended.map(drop)),
                }
            }
        }
    }
}
