//! The states of the transaction whose changes are arriving, and the steps between them.
//!
//! ```text
//! Idle → Arrived → Kept → Admitted → Begun → Idle
//!           ↓        ↓                 ↓
//!        Filtered  Skipped          Skipped (once its rows are counted)
//! ```
//!
//! Any state can become `Halted`, and that one is never left.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Between transactions.
    Idle,
    /// Its origin has yet to be judged.
    Arrived,
    /// Its origin is kept. The gate is asked when there is first something to send.
    Kept,
    /// It may be written, but its BEGIN has not been.
    Admitted(Delivery),
    Begun(Delivery),
    /// The filter drops its origin.
    Filtered,
    /// `walgate.skip` leaves it out.
    Skipped,
    /// The reader stops before this transaction. Nothing more may be sent or confirmed.
    Halted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Direct,
    /// Its records wait in the spool until the row limits have seen its counts.
    Spooled,
}

/// The gate's answer, once any hold is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Send,
    Skip,
    /// Ask again with the transaction's counts, having sent none of it.
    Count,
    /// The reader is leaving, or does not wait.
    Halt,
}

impl State {
    /// The next transaction or block starts in state `next`.
    #[must_use]
    pub fn replaced_by(self, next: Self) -> Self {
        if self == Self::Halted { self } else { next }
    }

    #[must_use]
    pub fn after_filter(self, is_kept: bool) -> Self {
        match self {
            Self::Arrived if is_kept => Self::Kept,
            Self::Arrived => Self::Filtered,
            _ => self,
        }
    }

    #[must_use]
    pub fn after_gate(self, pass: Pass) -> Self {
        use Delivery::{Direct, Spooled};
        match (self, pass) {
            (_, Pass::Halt) => Self::Halted,
            (Self::Kept | Self::Admitted(Spooled) | Self::Begun(Spooled), Pass::Skip) => {
                Self::Skipped
            }
            (Self::Kept, Pass::Count) => Self::Admitted(Spooled),
            (Self::Kept | Self::Admitted(Spooled), Pass::Send) => Self::Admitted(Direct),
            (Self::Begun(Spooled), Pass::Send) => Self::Begun(Direct),
            _ => self,
        }
    }

    #[must_use]
    pub fn after_begin(self) -> Self {
        if let Self::Admitted(delivery) = self { Self::Begun(delivery) } else { self }
    }

    /// For a transaction that is streamed in progress: the state in which its next block starts.
    #[must_use]
    pub fn for_next_block(self) -> Self {
        if let Self::Begun(delivery) = self { Self::Admitted(delivery) } else { self }
    }

    /// The same transaction after a block that ended in state `block`. It has begun if any block has.
    #[must_use]
    pub fn after_block(self, block: Self) -> Self {
        if self.has_begun() && matches!(block, Self::Admitted(_)) { self } else { block }
    }

    /// Whether its changes can be passed over unread.
    #[inline]
    pub fn is_left_out(self) -> bool {
        matches!(self, Self::Idle | Self::Filtered | Self::Skipped | Self::Halted)
    }

    pub fn is_admitted(self) -> bool {
        matches!(self, Self::Admitted(_) | Self::Begun(_))
    }

    #[inline]
    pub fn has_begun(self) -> bool {
        matches!(self, Self::Begun(_))
    }

    #[inline]
    pub fn is_spooled(self) -> bool {
        matches!(self, Self::Admitted(Delivery::Spooled) | Self::Begun(Delivery::Spooled))
    }
}

#[cfg(test)]
mod tests {
    use super::Delivery::{Direct, Spooled};
    use super::State::*;
    use super::*;

    const PASSES: [Pass; 4] = [Pass::Send, Pass::Skip, Pass::Count, Pass::Halt];

    /// Every state that one step within a transaction can lead to.
    fn successors(state: State) -> Vec<State> {
        let steps = [state.after_filter(true), state.after_filter(false), state.after_begin()];
        steps.into_iter().chain(PASSES.map(|pass| state.after_gate(pass))).collect()
    }

    #[test]
    fn nothing_is_written_before_both_the_filter_and_the_gate_have_passed_it() {
        assert!(successors(Arrived).iter().all(|state| !state.is_admitted()));
        assert!(successors(Kept).iter().all(|state| !state.has_begun()));
        assert_eq!(Arrived.after_filter(true).after_gate(Pass::Send).after_begin(), Begun(Direct));
    }

    #[test]
    fn a_transaction_that_is_left_out_stays_out() {
        for state in [Idle, Filtered, Skipped, Halted] {
            assert!(successors(state).iter().all(|next| next.is_left_out()), "{state:?}");
        }
    }

    #[test]
    fn a_halt_outlasts_its_transaction() {
        for state in [Idle, Arrived, Kept, Admitted(Direct), Begun(Direct), Filtered, Skipped] {
            assert_eq!(state.replaced_by(Arrived), Arrived);
            assert_eq!(state.after_gate(Pass::Halt).replaced_by(Idle).replaced_by(Arrived), Halted);
        }
    }

    #[test]
    fn a_spooled_transaction_is_counted_and_then_sent_or_skipped() {
        let state = Kept.after_gate(Pass::Count).after_begin();
        assert_eq!(state, Begun(Spooled));
        assert_eq!(state.after_gate(Pass::Send), Begun(Direct));
        assert_eq!(state.after_gate(Pass::Skip), Skipped);
    }

    #[test]
    fn a_transaction_that_is_being_sent_cannot_be_skipped() {
        assert_eq!(Begun(Direct).after_gate(Pass::Skip), Begun(Direct));
    }

    #[test]
    fn a_streamed_transaction_has_begun_once_any_of_its_blocks_has() {
        let first = Arrived.after_block(Kept);
        assert_eq!(first.for_next_block(), Kept);
        let second = first.after_block(Begun(Direct));
        assert_eq!(second.for_next_block(), Admitted(Direct));
        assert!(second.after_block(second.for_next_block()).has_begun());
        assert_eq!(Arrived.after_block(Filtered).for_next_block(), Filtered);
    }
}
