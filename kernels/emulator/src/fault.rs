//! What a kernel or a copy did wrong.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    OutOfBounds,
    UseAfterFree,
    Misaligned,
    Uninitialised,
    Race,
    /// A barrier or a warp-wide instruction that some of its threads do not reach.
    Divergence,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub(crate) detail: String,
    /// Memory does not know who is asking, so the instruction fills this in.
    pub(crate) lane: usize,
}

/// Boxed, so that the result of an instruction fits in a register.
pub(crate) type Checked<T = ()> = Result<T, Box<Fault>>;

impl FaultKind {
    #[cold]
    pub(crate) fn because(self, detail: String) -> Box<Fault> {
        Box::new(Fault { kind: self, detail, lane: 0 })
    }
}

impl Fault {
    pub(crate) fn in_lane(mut self: Box<Self>, lane: usize) -> Box<Self> {
        self.lane = lane;
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            FaultKind::OutOfBounds => "out of bounds",
            FaultKind::UseAfterFree => "use after free",
            FaultKind::Misaligned => "misaligned",
            FaultKind::Uninitialised => "uninitialised",
            FaultKind::Race => "race",
            FaultKind::Divergence => "divergence",
        };
        write!(formatter, "{kind}: {}", self.detail)
    }
}

impl std::error::Error for Fault {}
