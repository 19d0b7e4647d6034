//! What a kind of store has to define. A new one is a file that implements `Protocol`.

use std::io;

use super::Labels;
use crate::profile::Profile;

pub trait Protocol: Sync {
    /// This follows the address that the user gives.
    fn path(&self) -> &'static str;

    fn headers(&self) -> &'static [(&'static str, &'static str)];

    /// Encodes one series, in as many requests as the store's limits call for. The store has to keep all of a request or
    /// none, since one that fails is sent again.
    fn requests(&self, labels: &Labels, profile: &Profile) -> io::Result<Vec<Vec<u8>>>;

    /// Finds the store's own words in the body of a refusal.
    fn complaint(&self, body: &[u8]) -> String;

    /// Tells whether these words are of a refusal that waiting does not mend, whatever its status.
    fn is_final(&self, complaint: &str) -> bool;
}
