//! Fault injection: every change to a disk first passes [`point`], which fails only in tests.

#[cfg(not(test))]
pub(crate) fn point() -> std::io::Result<()> {
    Ok(())
}

#[cfg(test)]
pub(crate) use injected::{Fault, point, with_fault};

#[cfg(test)]
mod injected {
    use std::{cell::Cell, io};

    /// The number is how many changes succeed before the fault.
    #[derive(Clone, Copy, Debug)]
    pub(crate) enum Fault {
        /// No later change reaches the disk.
        Crash(usize),
        /// One change fails.
        Error(usize),
    }

    thread_local! {
        static ARMED: Cell<Option<Fault>> = const { Cell::new(None) };
        static PASSED: Cell<usize> = const { Cell::new(0) };
    }

    pub(crate) fn point() -> io::Result<()> {
        let passed = PASSED.replace(PASSED.get() + 1);
        match ARMED.get() {
            Some(Fault::Crash(at)) if passed >= at => Err(io::Error::other("injected crash")),
            Some(Fault::Error(at)) if passed == at => Err(io::Error::other("injected error")),
            _ => Ok(()),
        }
    }

    /// Also tells whether `work` came as far as the fault.
    pub(crate) fn with_fault<T>(fault: Fault, work: impl FnOnce() -> T) -> (T, bool) {
        PASSED.set(0);
        ARMED.set(Some(fault));
        let result = work();
        ARMED.set(None);
        let (Fault::Crash(at) | Fault::Error(at)) = fault;
        (result, PASSED.get() > at)
    }
}
