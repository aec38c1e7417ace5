//! The cold tier, through its public interface.

mod bucket;
mod damage;
mod envelope;
mod format;
mod http_faults;
mod pages;
mod pool;
mod probe;
mod reading;
mod rig;
mod round_trip;
mod stores;
mod writing;
