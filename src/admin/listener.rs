//! Takes the HTTP API's connections, and holds every route to the same rules and limits.

use std::sync::Arc;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tower_http::timeout::RequestBodyTimeoutLayer;

use super::access::Access;
use super::problem::Problem;

/// These come out of the same descriptors as the relay's.
const CONNECTIONS_MAX: usize = 128;
const HEAD_BYTES_MAX: usize = 256 << 10;
/// For a route that sets no limit of its own.
const BODY_BYTES_MAX: usize = 2 << 20;
/// For a request's head, for a pause in its body or in taking the reply, and for answering a read.
const TIME_MAX: Duration = Duration::from_secs(30);

const REPLY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Serves until it is dropped.
pub(super) async fn serve(mut listener: TcpListener, routes: Router, token: String) {
    let on_loopback = listener
        .local_addr()
        .is_ok_and(|address| address.ip().is_loopback());
    let router = guarded(routes, Access { token, on_loopback });
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            (client, _) = Listener::accept(&mut listener) => {
                if connections.len() < CONNECTIONS_MAX {
                    connections.spawn(attend(client, router.clone()));
                }
            }
        }
    }
}

fn guarded(routes: Router, access: Access) -> Router {
    routes
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(RequestBodyTimeoutLayer::new(TIME_MAX))
        .layer(middleware::from_fn_with_state(Arc::new(access), admit))
        .layer(middleware::map_response(add_headers))
}

async fn attend(client: impl AsyncRead + AsyncWrite + Send + 'static, router: Router) {
    let mut client = TimeoutWriter::new(client);
    client.set_timeout(Some(TIME_MAX));
    let client = TokioIo::new(Box::pin(client));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_MAX)
        .max_buf_size(HEAD_BYTES_MAX)
        .serve_connection(client, TowerToHyperService::new(router));
    // A client that leaves or talks nonsense harms only itself.
    connection.await.ok();
}

async fn admit(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    if !access.allows(&request) {
        let challenge = [(header::WWW_AUTHENTICATE, access.challenge(&request))];
        let cause = "send the data directory's admin.token as `Authorization: Bearer TOKEN`";
        return (challenge, refusal(StatusCode::UNAUTHORIZED, cause)).into_response();
    }
    // A change runs to its end; the catalog bounds each of its steps.
    if !request.method().is_safe() {
        return with_cause_in_json(next.run(request).await).await;
    }
    match timeout(TIME_MAX, next.run(request)).await {
        Ok(response) => with_cause_in_json(response).await,
        Err(_) => {
            let cause = format!("no answer in {} s", TIME_MAX.as_secs());
            refusal(StatusCode::SERVICE_UNAVAILABLE, &cause)
        }
    }
}

/// axum's own refusals are plain text, or empty.
async fn with_cause_in_json(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    let is_plain = kind.is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if !status.is_client_error() || !is_plain {
        return response;
    }
    let text = to_bytes(response.into_body(), BODY_BYTES_MAX).await;
    match text.ok().filter(|text| !text.is_empty()) {
        Some(text) => refusal(status, &String::from_utf8_lossy(&text)),
        None => refusal(status, &status.to_string()),
    }
}

fn refusal(status: StatusCode, cause: &str) -> Response {
    let error = cause.to_owned();
    (status, Json(Problem { error })).into_response()
}

async fn add_headers(mut response: Response) -> Response {
    let headers = REPLY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

#[cfg(test)]
mod tests {
    use axum::body::Bytes;
    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, split};
    use tokio::time::{Instant, sleep};

    use super::*;

    const HEADERS: &str = "HTTP/1.1\r\nAuthorization: Bearer secret\r\nConnection: close\r\n";

    fn router() -> Router {
        let routes = Router::new()
            .route("/hung", get(std::future::pending::<()>))
            .route("/large", get(async || vec![0; 1 << 20]))
            .route("/slow", post(|| sleep(TIME_MAX * 10)))
            .route("/echo", post(async |body: Bytes| body));
        let (token, on_loopback) = ("secret".to_owned(), false);
        guarded(routes, Access { token, on_loopback })
    }

    /// The reply to these bytes, and how long the connection lasted by the paused clock.
    async fn exchange(request: String) -> (String, Duration) {
        let (client, server) = duplex(4096);
        let ((mut reader, mut writer), start) = (split(client), Instant::now());
        let mut reply = String::new();
        let (_, read, ()) = tokio::join!(
            writer.write_all(request.as_bytes()),
            reader.read_to_string(&mut reply),
            attend(server, router())
        );
        read.unwrap();
        (reply, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_client_is_dropped() {
        let half_a_body = format!("POST /echo {HEADERS}Content-Length: 9\r\n\r\nhalf");
        for sent in ["", "GET /hung HTT", &half_a_body] {
            assert_eq!(exchange(sent.to_owned()).await.1, TIME_MAX, "{sent}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_takes_no_reply_is_dropped() {
        let ((mut client, server), start) = (duplex(4096), Instant::now());
        let request = format!("GET /large {HEADERS}\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        attend(server, router()).await;
        assert_eq!(start.elapsed(), TIME_MAX);
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_is_cut_short_and_a_change_is_not() {
        let (reply, _) = exchange(format!("GET /hung {HEADERS}\r\n")).await;
        assert!(
            reply.ends_with(r#"{"error":"no answer in 30 s"}"#),
            "{reply}"
        );
        let (reply, _) = exchange(format!("POST /slow {HEADERS}\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_head_or_body_is_refused() {
        let path = "a".repeat(2 * HEAD_BYTES_MAX);
        let (reply, _) = exchange(format!("GET /{path} {HEADERS}\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 431"), "{reply}");

        let post = |bytes| {
            let body = "a".repeat(bytes);
            exchange(format!(
                "POST /echo {HEADERS}Content-Length: {bytes}\r\n\r\n{body}"
            ))
        };
        assert!(post(BODY_BYTES_MAX).await.0.starts_with("HTTP/1.1 200"));
        let (reply, _) = post(BODY_BYTES_MAX + 1).await;
        assert!(reply.starts_with("HTTP/1.1 413"), "{reply}");
        assert!(reply.ends_with(r#"length limit exceeded"}"#), "{reply}");
    }
}
