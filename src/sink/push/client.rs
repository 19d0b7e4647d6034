//! One request to a store, and what its answer means.

use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use ureq::http::{HeaderValue, Response, Uri, header};
use ureq::{Agent, Timeout};

use super::connection::{agent, endpoint, is_encrypted};
use super::credentials::Credentials;
use super::outbox::{Answer, Failure, RequestSender};
use super::protocol::Protocol;
use crate::text::{printable, shortened};
use crate::warning::{Warning, bad_usage};

pub struct Client {
    pub protocol: &'static dyn Protocol,
    pub url: Uri,
    agent: Agent,
    tenant: Option<HeaderValue>,
    credentials: Option<Mutex<Credentials>>,
}

impl Client {
    /// Checks all that it is given, and contacts nobody.
    pub fn new(
        protocol: &'static dyn Protocol,
        url: &str,
        tenant: Option<&str>,
        authorities: Option<&Path>,
        credentials: Option<Credentials>,
    ) -> Result<Self> {
        let (url, tenant) = (endpoint(url, protocol.path())?, tenant.map(tenant_header).transpose()?);
        Ok(Self {
            protocol,
            agent: agent(&url, authorities)?,
            url,
            tenant,
            credentials: credentials.map(Mutex::new),
        })
    }

    pub fn warning(&self) -> Option<Warning> {
        let is_local = matches!(self.url.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        (self.credentials.is_some() && !is_encrypted(&self.url) && !is_local)
            .then(|| Warning::new("the credentials are sent unencrypted").remedy("use a URL with https://"))
    }

    fn post(
        &self,
        body: &[u8],
        credentials: Option<&Credentials>,
    ) -> Result<Response<ureq::Body>, ureq::Error> {
        let mut request = self.agent.post(&self.url);
        for &(name, value) in self.protocol.headers() {
            request = request.header(name, value);
        }
        if let Some(tenant) = &self.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        if let Some(credentials) = credentials {
            request = request.header(header::AUTHORIZATION, credentials.header());
        }
        request.send(body)
    }
}

fn fit_to_print(text: &str, credentials: Option<&Credentials>) -> String {
    const MAX_CHARACTERS: usize = 500;
    let text = credentials.map_or(text.into(), |credentials| credentials.hide_in(text));
    shortened(&printable(Vec::from_iter(text.split_whitespace()).join(" ")), MAX_CHARACTERS)
}

impl RequestSender for Client {
    fn deliver(&self, body: &[u8]) -> Answer {
        const MAX_ANSWER_BYTES: u64 = 1 << 20;
        let credentials = self
            .credentials
            .as_ref()
            .map(|shared| shared.lock().unwrap_or_else(PoisonError::into_inner).renewed());
        let (head, body) = match self.post(body, credentials.as_ref()) {
            Ok(response) => response.into_parts(),
            // Finding the store and connecting to it have shorter limits of their own.
            Err(ureq::Error::Timeout(Timeout::Global)) => {
                let problem = format!("{} did not answer in time", self.url);
                return Answer::Unconfirmed(Failure { problem, status: None });
            }
            Err(error) => {
                let cause = fit_to_print(&error.to_string(), credentials.as_ref());
                let remedy =
                    if ["UnknownIssuer", "No CA certificates"].iter().any(|words| cause.contains(words)) {
                        "; name its authority with --ca-file"
                    } else {
                        ""
                    };
                let problem = format!("cannot reach {}: {cause}{remedy}", self.url);
                return Answer::TryAgain(Failure { problem, status: None }, None);
            }
        };
        let mut bytes = Vec::new();
        // The status stands even if the rest is cut off.
        let _ = body.into_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut bytes);
        let field = |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let is_of_an_api = field(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/"));
        let (status, words) = (head.status, self.protocol.complaint(&bytes));
        let said = match status.as_u16() {
            200..300 if is_of_an_api || bytes.is_empty() => return Answer::Accepted,
            200..300 => "a page of text; give --push the address of the store itself".into(),
            300..400 => format!(
                "a redirect, which is never followed; if you trust it, give --push {}",
                field(header::LOCATION).unwrap_or("the new address")
            ),
            _ => words.clone(),
        };
        let problem = format!("the store answered {status}: {}", fit_to_print(&said, credentials.as_ref()));
        let failure = Failure { problem: problem.trim_end_matches(": ").into(), status: Some(status) };
        match status.as_u16() {
            // The store or a gateway has stopped waiting for a write, which goes on. 524 is Cloudflare's word for it.
            499 | 504 | 524 => Answer::Unconfirmed(failure),
            408 | 429 | 500..600 if !self.protocol.is_final(&words) => {
                Answer::TryAgain(failure, field(header::RETRY_AFTER).and_then(delay))
            }
            _ => Answer::Refused(failure),
        }
    }
}

fn tenant_header(id: &str) -> Result<HeaderValue> {
    const MAX_BYTES: usize = 150;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!-_.*'()".contains(c);
    let is_valid =
        (1..=MAX_BYTES).contains(&id.len()) && id.chars().all(is_allowed) && !matches!(id, "." | "..");
    HeaderValue::from_str(id).ok().filter(|_| is_valid).ok_or_else(|| {
        bad_usage("bad --tenant: an id has up to 150 letters, digits and any of ! - _ . * ' ( )")
    })
}

/// `Retry-After` is a number of seconds, or a date.
fn delay(text: &str) -> Option<Duration> {
    let until = || {
        let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        Duration::try_from(date.duration_since(jiff::Timestamp::now())).ok()
    };
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_given_in_seconds_or_as_a_date() {
        assert_eq!(delay("7"), Some(Duration::from_secs(7)));
        assert!(delay("Fri, 01 Jan 2100 00:00:00 GMT").is_some_and(|left| left.as_secs() > 86_400));
        assert_eq!([delay("Sun, 06 Nov 1994 08:49:37 GMT"), delay("-1"), delay("soon")], [None; 3]);
    }
}
