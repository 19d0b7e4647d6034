//! Debug files from the servers in `DEBUGINFOD_URLS`, kept in the cache that other tools use too. elfutils takes any
//! file in that cache as it is, so only what has been checked goes there.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::RootCerts;

use super::Elf;
use super::debug_file::DebugFile;
use super::headers::BuildId;
use crate::host::host;
use crate::http::client_trusting;
use crate::sys::names::IS_STATIC;
use crate::text::{printable, printable_path};
use crate::units::Bytes;

pub struct Debuginfod {
    /// Those that have not failed yet.
    servers: Vec<String>,
    /// These follow `ima:enforcing`, and the user has yet to hear that they are not asked.
    enforcing: Vec<String>,
    /// A server that is not asked may have any file.
    asks_all_servers: bool,
    cache: Option<PathBuf>,
    agent: Option<Agent>,
}

/// Hears how downloads go.
pub trait Downloads {
    fn progress(&self, activity: String);

    fn problem(&self, note: String);
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn users_caches() -> Option<PathBuf> {
    path_in("XDG_CACHE_HOME").or_else(|| Some(path_in("HOME")?.join(".cache")))
}

fn number_in(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.parse().ok().filter(|&number| number > 0)
}

/// The standard library tells a failed lookup from other errors only by its words.
fn lookup_remedy(error: &anyhow::Error) -> &'static str {
    match IS_STATIC && error.to_string().contains("failed to lookup address") {
        true => {
            "; this static build finds hosts only through /etc/hosts and /etc/resolv.conf, so list it there, or give its address"
        }
        false => "",
    }
}

/// Returns the servers whose files need no signature, and those whose files do. A policy holds for all the addresses
/// that follow it, and one that is not known is taken for the strict one.
fn servers_by_policy(urls: &str) -> (Vec<String>, Vec<String>) {
    let (mut plain, mut enforcing, mut is_enforcing) = (Vec::new(), Vec::new(), false);
    for word in urls.split_whitespace() {
        match word.strip_prefix("ima:") {
            Some(policy) => is_enforcing = policy != "ignore",
            None if is_enforcing => enforcing.push(word.trim_end_matches('/').into()),
            None => plain.push(word.trim_end_matches('/').into()),
        }
    }
    // Of an address that is given twice, the strict policy counts.
    plain.retain(|url| !enforcing.contains(url));
    (plain, enforcing)
}

fn shared_cache() -> Option<PathBuf> {
    let older = || Some(path_in("HOME")?.join(".debuginfod_client_cache")).filter(|path| path.exists());
    path_in("DEBUGINFOD_CACHE_PATH")
        .or_else(older)
        .or_else(|| Some(users_caches()?.join("debuginfod_client")))
}

/// Notes go into the result, which is passed around.
fn without_password(url: &str) -> String {
    match url.split_once("://").zip(url.rsplit_once('@')) {
        Some(((scheme, _), (_, rest))) => format!("{scheme}://{rest}"),
        None => url.into(),
    }
}

/// A file that is cut short still has its build id, which is near its start. Its section headers are at its end.
fn opened_if_right(file: File, id: &BuildId) -> Option<Elf> {
    let length = file.metadata().ok()?.len();
    let elf = Elf::open(Arc::new(file)).filter(|elf| elf.build_id().as_ref() == Some(id))?;
    let mut stored = elf.sections.iter().filter(|section| section.kind != object::elf::SHT_NOBITS);
    let is_whole = !elf.sections.is_empty()
        && stored.all(|section| section.offset.0.saturating_add(section.size.0) <= length);
    is_whole.then_some(elf)
}

/// Returns the directory for `path`, which is closed to others if it is new, as elfutils makes it.
fn made_directory(path: &Path) -> Option<&Path> {
    path.parent().filter(|directory| DirBuilder::new().recursive(true).mode(0o700).create(directory).is_ok())
}

/// An empty file says that no server has the real one. Another tool may have just put that there, so it is not emptied.
fn remember_miss(path: &Path) {
    if fs::symlink_metadata(path).is_ok_and(|found| found.len() == 0) {
        let _ = fs::remove_file(path);
    }
    if made_directory(path).is_some() {
        let _ = File::create_new(path);
    }
}

fn urls() -> String {
    env::var("DEBUGINFOD_URLS").unwrap_or_default()
}

pub fn has_servers() -> bool {
    !urls().trim().is_empty()
}

impl Debuginfod {
    pub fn from_environment() -> Self {
        let urls = urls();
        let (servers, enforcing) = servers_by_policy(&urls);
        let cache = shared_cache().filter(|_| has_servers());
        Self { servers, asks_all_servers: enforcing.is_empty(), enforcing, cache, agent: None }
    }

    /// The cache has a file that says how long a miss is believed.
    fn life_of_misses(&self) -> Duration {
        const USUAL_SECONDS: u64 = 600;
        let setting = self.cache.as_ref().and_then(|cache| host().open(&cache.join("cache_miss_s")).ok());
        let text = setting.and_then(|file| std::io::read_to_string(file.take(32)).ok());
        Duration::from_secs(text.and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_SECONDS))
    }

    /// `wanted_by` is only for messages.
    pub fn fetch(&mut self, id: &BuildId, wanted_by: &Path, user: &dyn Downloads) -> Option<DebugFile> {
        let activity = format!("downloading debug information for {}", printable_path(wanted_by));
        self.fetch_kind("debuginfo", &activity, id, wanted_by, user)
    }

    /// Gets the program or the library itself.
    pub fn fetch_binary(&mut self, id: &BuildId, path: &Path, user: &dyn Downloads) -> Option<Elf> {
        let activity = format!("downloading {}", printable_path(path));
        self.fetch_kind("executable", &activity, id, path, user).map(|found| found.elf)
    }

    fn fetch_kind(
        &mut self,
        kind: &str,
        activity: &str,
        id: &BuildId,
        wanted_by: &Path,
        user: &dyn Downloads,
    ) -> Option<DebugFile> {
        let path = self.cache.as_ref().map(|cache| cache.join(id.hex()).join(kind));
        let found = |elf| DebugFile { elf, path: path.clone().unwrap_or_default() };
        let cached = path.as_ref().and_then(|path| host().open(path).ok());
        let is_recent_miss = cached.as_ref().and_then(|file| file.metadata().ok()).is_some_and(|found| {
            found.len() == 0
                && found
                    .modified()
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < self.life_of_misses()))
        });
        if let Some(elf) = cached.and_then(|file| opened_if_right(file, id)) {
            return Some(found(elf));
        }
        for server in std::mem::take(&mut self.enforcing) {
            user.problem(printable(format!(
                "the debuginfod server {} is not asked, since it follows ima:enforcing and signatures are not checked here; \
                 fill the cache with: debuginfod-find {kind} FILE",
                without_password(&server)
            )));
        }
        if is_recent_miss || self.servers.is_empty() {
            return None;
        }
        // Other tools believe the cache too, so only a "not found" from every server is a miss.
        let mut is_a_miss = self.asks_all_servers;
        for address in self.servers.clone() {
            let (url, server) =
                (format!("{address}/buildid/{}/{kind}", id.hex()), without_password(&address));
            let progress = |size: Bytes| user.progress(format!("{activity}: {} MiB", size.0 >> 20));
            let wanted_by = printable_path(wanted_by);
            let note = match self.download(&url, path.as_deref(), progress) {
                Ok(Some(download)) => match download.reopen().ok().and_then(|file| opened_if_right(file, id))
                {
                    Some(elf) => {
                        let _ = download.as_file().set_permissions(Permissions::from_mode(0o400));
                        // Without a cache, it serves this once.
                        let _ = path.as_ref().map(|path| download.persist(path));
                        return Some(found(elf));
                    }
                    None => {
                        format!("the debuginfod server {server} sent a wrong or damaged file for {wanted_by}")
                    }
                },
                Ok(None) => {
                    format!("the file of {server} for {wanted_by} is too large; raise DEBUGINFOD_MAXSIZE")
                }
                Err(error) => match error.downcast_ref() {
                    Some(ureq::Error::StatusCode(404 | 410)) => continue,
                    Some(ureq::Error::StatusCode(status)) if *status != 429 => {
                        format!("the debuginfod server {server} answered {status} for {wanted_by}")
                    }
                    _ => {
                        self.servers.retain(|other| *other != address);
                        self.asks_all_servers = false;
                        format!(
                            "gave up on the debuginfod server {server}: {error:#}{}",
                            lookup_remedy(&error)
                        )
                    }
                },
            };
            is_a_miss = false;
            user.problem(printable(note));
        }
        if let Some(path) = path.filter(|_| is_a_miss) {
            remember_miss(&path);
        }
        None
    }

    fn agent(&mut self) -> &Agent {
        self.agent.get_or_insert_with(|| {
            // Both are shorter than the silence after which the profiler gives up on a helper.
            let answer = Duration::from_secs(number_in("DEBUGINFOD_TIMEOUT").unwrap_or(10).min(14));
            let whole = Duration::from_secs(number_in("DEBUGINFOD_MAXTIME").unwrap_or(120).min(86_400));
            client_trusting(RootCerts::PlatformVerifier)
                .timeout_connect(Some(answer))
                .timeout_recv_response(Some(answer))
                .timeout_global(Some(whole))
                .build()
                .into()
        })
    }

    /// Saves the file beside `keep_at`, under another name. Returns `None` if it is too large.
    fn download(
        &mut self,
        url: &str,
        keep_at: Option<&Path>,
        progress: impl Fn(Bytes),
    ) -> Result<Option<NamedTempFile>> {
        const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
        let largest = number_in("DEBUGINFOD_MAXSIZE").map_or(Bytes::mib(8192), Bytes);
        progress(Bytes(0));
        let mut body = self.agent().get(url).call()?.into_body().into_reader();
        let partial =
            keep_at.and_then(made_directory).and_then(|directory| NamedTempFile::new_in(directory).ok());
        let mut partial = partial.map_or_else(NamedTempFile::new, Ok).context("nowhere to save")?;
        let (mut buffer, mut size, mut shown) = (vec![0; 1 << 16], Bytes(0), Instant::now());
        while let length @ 1.. = body.read(&mut buffer)? {
            size.0 += length as u64;
            if size > largest {
                return Ok(None);
            }
            partial.write_all(&buffer[..length])?;
            if shown.elapsed() > PROGRESS_INTERVAL {
                progress(size);
                shown = Instant::now();
            }
        }
        Ok(Some(partial))
    }
}
