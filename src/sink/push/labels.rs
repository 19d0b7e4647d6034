//! The labels that tell one series from another.

use std::collections::BTreeMap;

use anyhow::Result;

use super::service::Service;
use crate::text::{is_unprintable, printable, shortened};
use crate::warning::bad_usage;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    const SERVICE: &str = "service_name";
    /// A store takes 30 labels on a series, and adds some of its own to ours.
    const MAX_GIVEN: usize = 20;
    const MAX_NAME_BYTES: usize = 1024;
    const MAX_VALUE_BYTES: usize = 2048;

    /// Reads the user's own, each of which is `NAME=VALUE`.
    pub fn parse(given: &[String]) -> Result<Self> {
        let mut labels = Self::default();
        for text in given {
            let refuse = |remedy: &str| {
                bad_usage(format!("bad --label '{}': {remedy}", shortened(&printable(text), 60)))
            };
            let (name, value) =
                text.split_once('=').ok_or_else(|| refuse("give NAME=VALUE, such as region=eu"))?;
            if let Some(remedy) = fault(name, value) {
                return Err(refuse(remedy));
            }
            if labels.0.insert(name.into(), value.into()).is_some() {
                return Err(refuse("give each name once"));
            }
        }
        if labels.0.len() > Self::MAX_GIVEN {
            return Err(bad_usage(format!("give at most {} labels", Self::MAX_GIVEN)));
        }
        Ok(labels)
    }

    /// Adds what the machine can tell. The user's labels win.
    pub fn with(&self, host: &str, service: Service) -> Self {
        /// Any character fits in four bytes.
        const MAX_CHARACTERS: usize = Labels::MAX_VALUE_BYTES / 4 - "...".len();
        let name = Some(service.name).filter(|name| !name.is_empty()).unwrap_or("unspecified".into());
        let found = [
            (Self::SERVICE, Some(name)),
            ("host", Some(host.into())),
            ("container", service.container),
            ("pod", service.pod),
            ("namespace", service.namespace),
            ("systemd_unit", service.unit),
        ];
        let known = found.into_iter().filter_map(|(name, value)| {
            Some((
                name.into(),
                shortened(&printable(value.filter(|value| !value.is_empty())?), MAX_CHARACTERS),
            ))
        });
        Self(known.chain(self.0.clone()).collect())
    }

    pub fn service(&self) -> &str {
        self.0.get(Self::SERVICE).map_or("", |name| name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

fn fault(name: &str, value: &str) -> Option<&'static str> {
    let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let faults = [
        (!is_identifier, "a name has only letters, digits and _, and does not start with a digit"),
        (name.starts_with("__"), "names that start with __ are the store's own, so choose another"),
        (name.len() > Labels::MAX_NAME_BYTES, "a name has at most 1,024 bytes"),
        (value.is_empty(), "give it a value, or leave it out"),
        (value.len() > Labels::MAX_VALUE_BYTES, "a value has at most 2,048 bytes"),
        (value.contains(is_unprintable), "a value has no control characters"),
    ];
    faults.into_iter().find_map(|(is_so, remedy)| is_so.then_some(remedy))
}
