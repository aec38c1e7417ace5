//! `ESKER_SEEDS=N` sets how many random runs there are of each type, and `ESKER_SEED=S` runs one with its trace.
//! `ESKER_FULL_SIZE=1` runs the tests in `scale` at the sizes that Esker promises; `--nocapture` shows their figures.

mod attendance;
mod delays;
mod filters;
mod keys;
mod model;
mod random;
mod rig;
mod rows;
mod scale;
mod settling;
