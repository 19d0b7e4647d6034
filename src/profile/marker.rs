//! The frames that are no code, but a fact about the measurement.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    Truncated,
    Lost,
    Unsampled,
    /// The leaf of a wait for a CPU.
    Runnable,
    /// Parts a sleeper's stack from its waker's.
    WakerFollows,
    NoWaker,
    /// Stands for the task that an interrupt landed on, which had no part in the waking.
    Interrupt,
    /// Stands for a stack that has no script's frames, where only those are shown.
    NativeCode,
    /// A file has given weight to no stack.
    NoStack,
    /// Stands on top of a compiled function, for none or more of those that are inlined in it.
    UnrecordedInlining,
}

impl Marker {
    pub const ALL: [Self; 10] = [
        Self::Truncated,
        Self::Lost,
        Self::Unsampled,
        Self::Runnable,
        Self::WakerFollows,
        Self::NoWaker,
        Self::Interrupt,
        Self::NativeCode,
        Self::NoStack,
        Self::UnrecordedInlining,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::Lost => "[lost]",
            Self::Unsampled => "[unsampled]",
            Self::Runnable => "[runnable]",
            Self::WakerFollows => "--",
            Self::NoWaker => "[waker not seen]",
            Self::Interrupt => "[interrupt]",
            Self::NativeCode => "[native code]",
            Self::NoStack => "[no stack]",
            Self::UnrecordedInlining => "[unrecorded inlining]",
        }
    }
}
