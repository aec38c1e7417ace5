//! The bounds on a recursive check, and what it reports.

use std::fmt;

use esker_types::limits;

/// What one level costs, where reading a byte costs 1.
const LEVEL_STEPS: usize = 16;
const SHOWN_CHARS: usize = 200;

pub(crate) type Checked<T = ()> = Result<T, Fault>;

/// What is wrong, and where. The path is gathered on the way out, so that success costs nothing.
pub(crate) struct Fault {
    innermost_first: Vec<String>,
    reason: String,
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(SHOWN_CHARS).map_or_else(|| text.to_owned(), |(cut, _)| format!("{}…", &text[..cut]))
}

impl Fault {
    pub(crate) fn new(reason: impl AsRef<str>) -> Self {
        Self { innermost_first: Vec::new(), reason: shortened(reason.as_ref()) }
    }

    pub(crate) fn under(mut self, part: impl fmt::Display) -> Self {
        self.innermost_first.push(shortened(&part.to_string()));
        self
    }

    pub(crate) fn depth(&self) -> usize {
        self.innermost_first.len()
    }

    /// A JSON Pointer.
    pub(crate) fn path(&self) -> String {
        self.innermost_first
            .iter()
            .rev()
            .flat_map(|part| ["/".into(), part.replace('~', "~0").replace('/', "~1")])
            .collect()
    }

    /// Names the place unless it is the root.
    pub(crate) fn inside(&self) -> String {
        if self.innermost_first.is_empty() { self.reason.clone() } else { self.to_string() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            path if path.is_empty() => write!(f, "at the root: {}", self.reason),
            path => write!(f, "at {}: {}", path.escape_debug(), self.reason),
        }
    }
}

pub(crate) fn require<R: AsRef<str>>(holds: bool, reason: impl FnOnce() -> R) -> Checked {
    if holds { Ok(()) } else { Err(Fault::new(reason())) }
}

pub(crate) struct Walk {
    steps: usize,
    depth: usize,
    /// Stays set, so that a check that gave up is never taken for an alternative that did not match.
    gave_up: Option<&'static str>,
}

impl Walk {
    pub(crate) fn of(steps: usize, check: impl FnOnce(&mut Self) -> Checked) -> Checked {
        let mut walk = Self { steps, depth: 0, gave_up: None };
        let checked = check(&mut walk);
        walk.gave_up.map_or(checked, |reason| Err(Fault::new(reason)))
    }

    pub(crate) fn spend(&mut self, steps: usize) -> Checked {
        match self.steps.checked_sub(steps) {
            Some(left) => self.steps = left,
            None => self.gave_up = self.gave_up.or(Some("checking it takes more steps than the limit")),
        }
        self.gave_up.map_or(Ok(()), |reason| Err(Fault::new(reason)))
    }

    pub(crate) fn deeper(&mut self, check: impl FnOnce(&mut Self) -> Checked) -> Checked {
        if self.depth == limits::SCHEMA_WALK_DEPTH {
            self.gave_up = Some("it is nested deeper than the limit");
        }
        self.spend(LEVEL_STEPS)?;
        self.depth += 1;
        let checked = check(self);
        self.depth -= 1;
        checked
    }
}
