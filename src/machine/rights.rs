//! How to get a right that the profiler lacks. Root in a container may lack one too, and sudo would not help it.

use super::Machine;
use crate::host::host;

/// Returns `None` if the profiler runs as root and has the capability.
pub fn to_gain(capability: &str) -> Option<String> {
    advice(host().own_user().is_root(), &Machine::this().capabilities(), capability)
}

/// The same as the start of a sentence, for after the kernel has refused something.
pub fn after_refusal(capability: &str) -> String {
    let mut advice = to_gain(capability)
        .unwrap_or("find the security module, lockdown or user namespace that refuses this to root".into());
    advice[..1].make_ascii_uppercase();
    advice
}

fn advice(is_root: bool, held: &[&str], capability: &str) -> Option<String> {
    if !is_root {
        return Some("run with sudo".into());
    }
    (!held.contains(&capability)).then(|| format!("give the profiler {capability}, which root lacks here"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_never_told_to_use_sudo() {
        assert_eq!(advice(false, &[], "CAP_BPF").unwrap(), "run with sudo");
        assert_eq!(advice(true, &[], "CAP_BPF").unwrap(), "give the profiler CAP_BPF, which root lacks here");
        assert_eq!(advice(true, &["CAP_BPF"], "CAP_BPF"), None);
    }
}
