//! Whether a file is probed in each of the target's processes alone, or once in all processes.
//!
//! For each probe that is added to one process, or taken from it, the kernel visits every process that maps the file,
//! and holds up all forks meanwhile. So probing each alone takes time by the square of their number. Probing all at once
//! does not, but then processes outside the target pay for their hits too.

/// What decides for one file.
#[derive(Clone, Copy)]
pub struct Demand {
    /// This many of the target's processes map the file.
    pub processes: usize,
    pub sites: usize,
    /// Any of these may map it too.
    pub processes_on_machine: usize,
    /// One link can take all the sites.
    pub has_uprobe_multi: bool,
}

impl Demand {
    pub fn is_too_much_one_by_one(self) -> bool {
        /// These are never worth disturbing the others for.
        const FEW_PROCESSES: usize = 4;
        /// This many take the kernel about a second.
        const MAX_VISITS: usize = 400_000;
        /// Removing each waits for a grace period, and a hit asks each of its site's links in turn.
        const MAX_LINKS: usize = 128;
        let links = self.processes * if self.has_uprobe_multi { 1 } else { self.sites };
        let visits = self.processes * self.sites * self.processes_on_machine.max(self.processes);
        self.sites > 0 && self.processes > FEW_PROCESSES && (visits > MAX_VISITS || links > MAX_LINKS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_processes_are_spared_for_as_long_as_that_is_quick() {
        let is_too_much = |(processes, sites, processes_on_machine, has_uprobe_multi)| {
            Demand { processes, sites, processes_on_machine, has_uprobe_multi }.is_too_much_one_by_one()
        };
        let spared =
            [(4, 40, 30_000, false), (32, 40, 200, true), (100, 1, 300, false), (2000, 0, 2000, true)];
        assert_eq!(spared.map(is_too_much), [false; 4]);
        let too_many =
            [(400, 40, 500, true), (32, 40, 2000, true), (32, 40, 200, false), (200, 1, 300, true)];
        assert_eq!(too_many.map(is_too_much), [true; 4]);
    }
}
