//! Judges what conditional writers saw of one key.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// One conditional append of one record, with all its retries.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// The record's value. No two attempts share one.
    pub id: u64,
    pub expected: u64,
    pub sent: Duration,
    pub ended: Duration,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Won {
        version: u64,
    },
    Conflict {
        current: u64,
    },
    Refused,
    /// It may take effect at any time after it was sent, or never.
    Unknown,
}

/// Checks that the attempts are linearizable, given the key's stored records as version and id.
///
/// The records fix the order of the writes, so no search is needed. Each attempt bounds the moment at which some
/// version came to be, and those moments must be able to follow one another.
pub fn check(attempts: &[Attempt], stored: &[(u64, u64)]) -> Result<()> {
    let by_id: HashMap<_, _> = attempts.iter().map(|attempt| (attempt.id, attempt)).collect();
    // By version, from 0 to one past the last.
    let mut moments = vec![(Duration::ZERO, Duration::MAX); stored.len() + 2];
    for (version, &(stamped, id)) in (1..).zip(stored) {
        ensure!(stamped == version, "record {version} of the key has version {stamped}");
        let attempt = by_id.get(&id).with_context(|| format!("nobody sent version {version}"))?;
        let may_be_stored = [Verdict::Won { version }, Verdict::Unknown].contains(&attempt.verdict);
        ensure!(may_be_stored && attempt.expected + 1 == version, "{attempt:?} is stored as version {version}");
        let latest = if attempt.verdict == Verdict::Unknown { Duration::MAX } else { attempt.ended };
        moments[version as usize] = (attempt.sent, latest);
    }
    for attempt in attempts {
        match attempt.verdict {
            Verdict::Won { version } => {
                let record = version.checked_sub(1).and_then(|index| stored.get(index as usize));
                ensure!(record == Some(&(version, attempt.id)), "{attempt:?} is lost");
            }
            Verdict::Conflict { current } => {
                ensure!(current != attempt.expected, "{attempt:?} was refused for no reason");
                ensure!(current <= stored.len() as u64, "{attempt:?} saw a version that is not stored");
                let current = current as usize;
                moments[current].1 = moments[current].1.min(attempt.ended);
                moments[current + 1].0 = moments[current + 1].0.max(attempt.sent);
            }
            Verdict::Refused | Verdict::Unknown => {}
        }
    }
    let mut now = Duration::ZERO;
    for (version, (earliest, latest)) in moments.into_iter().enumerate() {
        now = now.max(earliest);
        ensure!(now <= latest, "version {version} was seen by {latest:?}, but cannot have existed before {now:?}");
    }
    Ok(())
}
