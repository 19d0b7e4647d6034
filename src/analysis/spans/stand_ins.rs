//! Giving the time of deep stacks that were not copied to those that were.

use std::time::Duration;

use super::log::Activity;

/// Running has its own, and so has waiting.
pub struct StandIns<Stack>([StandIn<Stack>; 2]);

pub struct StandIn<Stack> {
    latest: Option<Stack>,
    /// This came before any stack was drawn.
    held: Duration,
}

impl<Stack> Default for StandIns<Stack> {
    fn default() -> Self {
        Self([(); 2].map(|()| StandIn { latest: None, held: Duration::ZERO }))
    }
}

impl<Stack> StandIns<Stack> {
    pub fn of(&mut self, activity: Activity) -> &mut StandIn<Stack> {
        &mut self.0[usize::from(matches!(activity, Activity::Waited(_)))]
    }

    pub fn held(&self) -> Duration {
        self.0.iter().map(|one| one.held).sum()
    }
}

impl<Stack: Clone> StandIn<Stack> {
    /// Takes a stack that was drawn. Returns it with its own time and what was held.
    pub fn replace(&mut self, stack: Stack, time: Duration) -> (Stack, Duration) {
        self.latest = Some(stack.clone());
        (stack, time + std::mem::take(&mut self.held))
    }

    /// Takes the time of a stack that was not drawn, and holds it if there is none to stand in.
    pub fn lend(&mut self, time: Duration) -> Option<(Stack, Duration)> {
        if self.latest.is_none() {
            self.held += time;
        }
        Some((self.latest.clone()?, time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_only_to_a_stack_that_did_the_same() {
        let (mut all, ms) = (StandIns::default(), Duration::from_millis);
        let (running, waiting) = (Activity::Sampled, Activity::Waited(ms(5)));
        assert_eq!([all.of(running).lend(ms(1)), all.of(waiting).lend(ms(5))], [None, None]);
        assert_eq!(all.of(running).replace('a', ms(2)), ('a', ms(3)));
        assert_eq!([all.of(running).lend(ms(4)), all.of(waiting).lend(ms(5))], [Some(('a', ms(4))), None]);
        assert_eq!(all.held(), ms(10));
    }
}
