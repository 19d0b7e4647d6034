//! What proves to a store who we are. Nothing here can be printed.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs_io::DecodeReaderBytes;

use crate::sys::process::take_variable;
use crate::warning::bad_usage;

#[derive(Clone, Copy)]
pub enum Scheme {
    Basic,
    Bearer,
}

impl Scheme {
    fn flag(self) -> &'static str {
        match self {
            Self::Basic => "--basic-auth-file",
            Self::Bearer => "--bearer-token-file",
        }
    }

    fn variable(self) -> &'static str {
        match self {
            Self::Basic => "PROFILE_BASIC_AUTH",
            Self::Bearer => "PROFILE_BEARER_TOKEN",
        }
    }
}

#[derive(Clone)]
pub struct Credentials {
    scheme: Scheme,
    secret: String,
    /// It is read again for each request, since tokens are replaced while we run.
    file: Option<PathBuf>,
}

impl Credentials {
    /// A file comes before the environment. The variables are removed, so that no command that we launch has them.
    pub fn find(file: Option<(Scheme, &Path)>) -> Result<Option<Self>> {
        let set = [Scheme::Basic, Scheme::Bearer].map(|scheme| {
            Some((scheme, take_variable(scheme.variable()).filter(|value| !value.is_empty())?))
        });
        let (scheme, secret) = match (file, set) {
            // The path is not repeated, in case it is the secret itself.
            (Some((scheme, path)), _) => (
                scheme,
                read(scheme, path).with_context(|| format!("cannot use the file of {}", scheme.flag()))?,
            ),
            (None, [Some(_), Some(_)]) => {
                return Err(bad_usage("set only one of PROFILE_BASIC_AUTH and PROFILE_BEARER_TOKEN"));
            }
            (None, [Some((scheme, value)), _] | [_, Some((scheme, value))]) => {
                let secret = checked(scheme, &value.to_string_lossy());
                (scheme, secret.with_context(|| format!("cannot use {}", scheme.variable()))?)
            }
            (None, [None, None]) => return Ok(None),
        };
        let file = file.map(|(_, path)| path.to_owned()).filter(|path| path.is_file());
        Ok(Some(Self { scheme, secret, file }))
    }

    /// A file that is being replaced leaves the last secret in use.
    pub fn renewed(&mut self) -> Self {
        if let Some(Ok(secret)) = self.file.as_ref().map(|path| read(self.scheme, path)) {
            self.secret = secret;
        }
        self.clone()
    }

    pub fn header(&self) -> String {
        match self.scheme {
            Scheme::Basic => format!("Basic {}", BASE64_STANDARD.encode(&self.secret)),
            Scheme::Bearer => format!("Bearer {}", self.secret),
        }
    }

    /// A store may repeat what it was sent.
    pub fn hide_in(&self, text: &str) -> String {
        let password = match self.scheme {
            Scheme::Basic => self.secret.split_once(':').map_or("", |(_, password)| password),
            Scheme::Bearer => "",
        };
        let forms = [&BASE64_STANDARD.encode(&self.secret), &self.secret, password];
        let forms = forms.into_iter().filter(|form| !form.is_empty());
        forms.fold(text.into(), |text: String, form| text.replace(form, "[hidden]"))
    }
}

fn read(scheme: Scheme, path: &Path) -> Result<String> {
    const MAX_BYTES: usize = 64 << 10;
    let mut text = String::new();
    DecodeReaderBytes::new(File::open(path)?).take(MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    ensure!(text.len() <= MAX_BYTES, "it has more than 64 KiB\nIt should hold nothing but the secret.");
    checked(scheme, text.trim_start_matches('\u{feff}'))
}

fn checked(scheme: Scheme, text: &str) -> Result<String> {
    let secret = text.trim();
    ensure!(!secret.is_empty(), "it is empty");
    match scheme {
        Scheme::Basic => ensure!(
            secret.contains(':') && !secret.contains(char::is_control),
            "it is not one line of the form USER:PASSWORD"
        ),
        Scheme::Bearer => ensure!(
            secret.chars().all(|c| c.is_ascii_graphic()),
            "it is not one token\nGive the token alone, without the word Bearer."
        ),
    }
    Ok(secret.into())
}
