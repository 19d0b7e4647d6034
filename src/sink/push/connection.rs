//! How a store is reached: its address, the certificates to trust, and the proxy.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, parse_pem};
use ureq::{Agent, Proxy, ProxyProtocol};

use super::outbox::SENDERS;
use crate::http::client_trusting;
use crate::text::printable_path;
use crate::warning::bad_usage;

/// Adds the protocol's `path`. No error repeats the text, which may hold a password.
pub fn endpoint(text: &str, path: &str) -> Result<Uri> {
    let refuse = |remedy: &str| bad_usage(format!("bad URL for --push: {remedy}"));
    if text.contains('@') {
        return Err(refuse("every user could read a password there, so give it with --basic-auth-file"));
    }
    if text.contains(['?', '#']) {
        return Err(refuse("leave out the part from ? or # on"));
    }
    let base = text.trim_end_matches('/').trim_end_matches(path);
    let has_good_address = |url: &Uri| {
        let host = url.host().filter(|host| !host.is_empty());
        let port = host.zip(url.authority()).and_then(|(host, all)| all.as_str().strip_prefix(host));
        port.is_some_and(|port| port.is_empty() || url.port_u16().is_some_and(|port| port > 0))
    };
    let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    let url = format!("{base}{path}").parse().ok().filter(is_web).filter(has_good_address);
    url.ok_or_else(|| {
        refuse("give the store's address, such as http://pyroscope:4040 or https://HOST/PREFIX")
    })
}

pub fn is_encrypted(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

pub fn agent(url: &Uri, authorities: Option<&Path>) -> Result<Agent> {
    const TO_CONNECT: Duration = Duration::from_secs(10);
    const TO_ANSWER: Duration = Duration::from_secs(30);
    if authorities.is_some() && !is_encrypted(url) {
        return Err(bad_usage("--ca-file is for a URL that starts with https://"));
    }
    let trusted =
        |path| read_authorities(path).with_context(|| format!("cannot use {}", printable_path(path)));
    let config = client_trusting(authorities.map_or(Ok(RootCerts::PlatformVerifier), trusted)?)
        .proxy(proxy(url)?)
        .http_status_as_error(false)
        // Credentials and profiles go only where the user said.
        .max_redirects(0)
        .max_idle_connections_per_host(SENDERS)
        .timeout_resolve(Some(TO_CONNECT))
        .timeout_connect(Some(TO_CONNECT))
        .timeout_global(Some(TO_ANSWER));
    Ok(config.build().into())
}

fn read_authorities(path: &Path) -> Result<RootCerts> {
    const MAX_BYTES: usize = 4 << 20;
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(File::open(path)?).take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it has more than 4 MiB\nIt should hold nothing but certificates.");
    let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let certificates = Vec::from_iter(parse_pem(pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    }));
    ensure!(
        !certificates.is_empty(),
        "it has no certificate in PEM\nConvert one in DER with: openssl x509 -inform der -in FILE"
    );
    Ok(RootCerts::new_with_certs(&certificates))
}

/// ureq's own choice would ignore the URL's scheme, and go around a proxy whose address it cannot read.
fn proxy(url: &Uri) -> Result<Option<Proxy>> {
    let own = if is_encrypted(url) { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    let is_exempt = Proxy::try_from_env().is_some_and(|proxy| proxy.is_no_proxy(url));
    let mut names = own.into_iter().chain(["all_proxy", "ALL_PROXY"]).filter(|_| !is_exempt);
    let set = names.find_map(|name| Some((name, env::var(name).ok().filter(|value| !value.is_empty())?)));
    let checked = |(name, address): (&str, String)| {
        let is_usable =
            |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
        Proxy::new(&address).ok().filter(is_usable).with_context(|| {
            format!("{name} is not the address of an HTTP proxy\nGive http://HOST:PORT, or list the store in NO_PROXY.")
        })
    };
    set.map(checked).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_added_once_and_what_is_no_address_is_refused() {
        let full = |text| endpoint(text, "/Push").map(|url| url.to_string()).ok();
        assert_eq!(full("http://store:4040/").unwrap(), "http://store:4040/Push");
        assert_eq!(full("https://[::1]/prefix/Push").unwrap(), "https://[::1]/prefix/Push");
        for bad in
            ["", "store:4040", "ftp://a", "http://", "http://:1", "http://a:", "http://a:70000", "http://a b"]
        {
            assert_eq!(full(bad), None, "{bad}");
        }
    }
}
