//! A stand-in for Pyroscope on loopback, which can be told to misbehave.

mod http;
pub mod rules;

use std::collections::HashSet;
use std::io::{BufReader, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, UNIX_EPOCH};

pub use http::{Request, tunnel};
pub use rules::Stored;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Stacks;

pub enum Behaviour {
    Accept,
    /// As Pyroscope does, it keeps each profile that has no error, and answers with one error that names no profile.
    Judge(Box<ErrorOfProfile>),
    /// It keeps the profiles, and answers with this status all the same, as when a write outlasts its deadline.
    KeepButFail(u16),
    /// It keeps nothing, as a gateway does not, and answers with a status, a header or none, and a message.
    Fail(u16, String, String),
    HangUp,
    NeverAnswer,
}

#[derive(Default)]
pub struct Log {
    pub requests: Vec<(Instant, Request)>,
    pub profiles: Vec<Stored>,
    pub violations: Vec<String>,
    /// This counts the requests' headers too.
    pub bytes: usize,
}

/// Gives a status and a message.
type ErrorOfProfile = dyn Fn(&Stored) -> Option<(u16, String)>;

type Script = dyn Fn(usize, &Request) -> Behaviour + Send + Sync;

pub struct Store {
    pub address: SocketAddr,
    log: Arc<Mutex<Log>>,
}

impl Store {
    pub fn accepting() -> Self {
        Self::start(|_, _| Behaviour::Accept)
    }

    /// `script` is given each request with its number, from zero.
    pub fn start(script: impl Fn(usize, &Request) -> Behaviour + Send + Sync + 'static) -> Self {
        let log = Arc::<Mutex<Log>>::default();
        let shared = log.clone();
        Self { address: http::listen(move |stream| serve(stream, &script, &shared)), log }
    }

    /// `pem` has its certificate and its key.
    #[allow(deprecated, reason = "the product uses this provider too")]
    pub fn with_tls(pem: &Path) -> Self {
        let (chain, key) =
            (vec![CertificateDer::from_pem_file(pem).unwrap()], PrivateKeyDer::from_pem_file(pem).unwrap());
        let config = Arc::new(
            rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        );
        let log = Arc::<Mutex<Log>>::default();
        let shared = log.clone();
        let address = http::listen(move |stream| {
            let connection = rustls::ServerConnection::new(config.clone()).unwrap();
            serve(rustls::StreamOwned::new(connection, stream), &|_, _| Behaviour::Accept, &shared)
        });
        Self { address, log }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Fails if any request has broken a rule.
    #[track_caller]
    pub fn log(&self) -> MutexGuard<'_, Log> {
        let log = self.log.lock().unwrap();
        assert_eq!(log.violations, [""; 0]);
        let millisecond = |profile: &Stored| profile.start.duration_since(UNIX_EPOCH).unwrap().as_millis();
        let distinct =
            HashSet::<_>::from_iter(log.profiles.iter().map(|one| (&one.labels, millisecond(one))));
        assert_eq!(distinct.len(), log.profiles.len(), "a series has two profiles of one time");
        log
    }
}

impl Log {
    /// Gives the first value of each sample of the wanted profiles.
    pub fn stacks(&self, is_wanted: impl Fn(&Stored) -> bool) -> Stacks {
        let samples =
            self.profiles.iter().filter(|profile| is_wanted(profile)).flat_map(|profile| &profile.samples);
        Stacks::parse(
            &String::from_iter(samples.map(|(stack, values)| format!("{stack} {}\n", values[0]))),
            "",
        )
    }

    pub fn header(&self, name: &str) -> Vec<String> {
        self.requests.iter().map(|(_, request)| request.header(name).into()).collect()
    }
}

fn serve(stream: impl Read + Write, script: &Script, log: &Mutex<Log>) {
    let mut stream = BufReader::new(stream);
    while let Some((request, body)) = Request::read(&mut stream) {
        let mut log = log.lock().unwrap();
        let behaviour = script(log.requests.len(), &request);
        let is_a_push = request.method == "POST"
            && request.target.ends_with("/push.v1.PusherService/Push")
            && request.header("content-type") == "application/proto";
        let decoded = if is_a_push { rules::decode(&body) } else { Err(format!("not a push: {request:?}")) };
        log.bytes += request.head_bytes + body.len();
        log.requests.push((Instant::now(), request));
        let (status, header, message) = match (decoded, behaviour) {
            (Err(violation), _) => {
                log.violations.push(violation.clone());
                (400, String::new(), violation)
            }
            (Ok(profiles), Behaviour::Accept) => {
                log.profiles.extend(profiles);
                (200, String::new(), String::new())
            }
            (Ok(profiles), Behaviour::Judge(error_of)) => {
                let errors = Vec::from_iter(profiles.iter().map(error_of));
                let kept = profiles.into_iter().zip(&errors).filter(|(_, error)| error.is_none());
                log.profiles.extend(kept.map(|(profile, _)| profile));
                let (status, message) = errors.into_iter().flatten().next().unwrap_or((200, String::new()));
                (status, String::new(), message)
            }
            (Ok(profiles), Behaviour::KeepButFail(status)) => {
                log.profiles.extend(profiles);
                (status, String::new(), "The request timed out".into())
            }
            (Ok(_), Behaviour::Fail(status, header, message)) => (status, header, message),
            (Ok(_), Behaviour::HangUp) => return,
            (Ok(_), Behaviour::NeverAnswer) => {
                drop(log);
                return std::thread::sleep(Duration::from_secs(60));
            }
        };
        drop(log);
        let body = if message.is_empty() {
            message
        } else {
            serde_json::json!({"code": "unknown", "message": message}).to_string()
        };
        let header = if header.is_empty() { header } else { header + "\r\n" };
        let answer = format!("HTTP/1.1 {status} \r\n{header}Content-Length: {}\r\n\r\n{body}", body.len());
        let _ = stream.get_mut().write_all(answer.as_bytes()).and_then(|()| stream.get_mut().flush());
    }
}
