//! The state machine, driven by hand. `loadtests/simulation` runs it against real journals and random faults.

mod recovery;
mod rig;
mod writing;
