//! The cold tier, through its public interface.

mod bucket;
mod damage;
mod envelope;
mod format;
mod pool;
mod reading;
mod rig;
mod round_trip;
mod writing;
