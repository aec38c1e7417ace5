//! Splits a script at the semicolons that are outside quotes and comments.

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Within {
    #[default]
    Code,
    Quotes(char),
    LineComment,
    BlockComment,
}

#[derive(Default)]
pub(super) struct Statements {
    pending: String,
    within: Within,
    has_code: bool,
}

impl Statements {
    /// Takes whole lines, and returns the statements that they complete.
    pub fn push(&mut self, lines: &str) -> Vec<String> {
        let (mut complete, mut chars) = (Vec::new(), lines.chars().peekable());
        while let Some(c) = chars.next() {
            if (self.within, c) == (Within::Code, ';') {
                complete.extend(self.finish());
                continue;
            }
            self.pending.push(c);
            let before = self.within;
            self.within = match (before, c, chars.peek()) {
                (Within::Code, '\'' | '"' | '`', _) => Within::Quotes(c),
                (Within::Code, '-', Some('-')) => Within::LineComment,
                (Within::Code, '/', Some('*')) => Within::BlockComment,
                (Within::BlockComment, '*', Some('/')) | (Within::LineComment, '\n', _) => Within::Code,
                (Within::Quotes(quote), ..) if quote == c => Within::Code,
                _ => before,
            };
            if (before == Within::BlockComment) != (self.within == Within::BlockComment) {
                self.pending.extend(chars.next());
            }
            let in_comment = matches!(self.within, Within::LineComment | Within::BlockComment);
            self.has_code |= before == Within::Code && !in_comment && !c.is_whitespace();
        }
        complete
    }

    /// The statement that has no semicolon yet, if there is one.
    pub fn finish(&mut self) -> Option<String> {
        let Self { pending, has_code, .. } = std::mem::take(self);
        has_code.then(|| pending.trim().to_owned())
    }

    pub fn is_between_statements(&self) -> bool {
        !self.has_code && self.within == Within::Code
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }
}
