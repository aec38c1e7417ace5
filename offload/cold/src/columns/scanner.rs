//! Checks and splits the top level of a JSON object, without allocating.
//!
//! `serde_json` handles what is nested. The top level is read here because it needs the source text of numbers,
//! must accept half a surrogate pair, and can skip a key that it expects with one comparison.

use serde::de::IgnoredAny;

use super::value::Value;

/// Every method answers `None` when the text is not what JSON allows there.
pub(super) struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        simdutf8::basic::from_utf8(bytes).ok().map(Self::of)
    }

    pub fn of(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// Reads the whole text as one object. `member` must consume a key, then [`Scanner::member_value`].
    #[inline]
    pub fn object(mut self, mut member: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.punctuation(b'{')?;
        if self.punctuation(b'}').is_none() {
            loop {
                self.skip_space();
                member(&mut self)?;
                if self.punctuation(b',').is_none() {
                    break;
                }
            }
            self.punctuation(b'}')?;
        }
        self.skip_space();
        self.peek().is_none().then_some(())
    }

    /// Reads the whole text as one array, and gives `item` the source of each of its values.
    pub fn array(self, mut item: impl FnMut(&'a str)) -> Option<()> {
        self.items(|scanner| scanner.source().map(&mut item))
    }

    /// Reads the whole text as one array, and gives `item` each of its values.
    pub fn values(self, mut item: impl FnMut(Value<'a>)) -> Option<()> {
        self.items(|scanner| {
            scanner.skip_space();
            scanner.value().map(&mut item)
        })
    }

    fn items(mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.punctuation(b'[')?;
        if self.punctuation(b']').is_none() {
            item(&mut self)?;
            while self.punctuation(b',').is_some() {
                item(&mut self)?;
            }
            self.punctuation(b']')?;
        }
        self.skip_space();
        self.peek().is_none().then_some(())
    }

    /// Reads the whole text as one value of any type, and gives its source.
    pub fn only_value(mut self) -> Option<&'a str> {
        let source = self.source()?;
        self.skip_space();
        self.peek().is_none().then_some(source)
    }

    /// The colon after a key, and the source of the value.
    #[inline]
    pub fn member_source(&mut self) -> Option<&'a str> {
        self.punctuation(b':')?;
        self.source()
    }

    #[inline]
    fn source(&mut self) -> Option<&'a str> {
        self.skip_space();
        let start = self.at;
        self.value()?;
        self.text.get(start..self.at)
    }

    /// Consumes `literal` if it comes next.
    #[inline]
    pub fn literal(&mut self, literal: &str) -> Option<()> {
        self.text.as_bytes().get(self.at..)?.starts_with(literal.as_bytes()).then(|| self.at += literal.len())
    }

    /// A string with its quotes, and whether it has escapes.
    #[inline]
    pub fn string(&mut self) -> Option<(&'a str, bool)> {
        let (start, mut escaped) = (self.at, false);
        self.byte(b'"')?;
        loop {
            self.skip_plain_words();
            match self.next()? {
                b'"' => return Some((self.text.get(start..self.at)?, escaped)),
                b'\\' => {
                    escaped = true;
                    self.escape()?;
                }
                ..0x20 => return None,
                _ => {}
            }
        }
    }

    /// The colon after a key, and the value.
    #[inline]
    pub fn member_value(&mut self) -> Option<Value<'a>> {
        self.punctuation(b':')?;
        self.skip_space();
        self.value()
    }

    #[inline]
    fn value(&mut self) -> Option<Value<'a>> {
        match self.peek()? {
            b'"' => {
                let (quoted, escaped) = self.string()?;
                let inside = &quoted[1..quoted.len() - 1];
                Some(if escaped { Value::Escaped(inside) } else { Value::Text(inside) })
            }
            b'n' => self.literal("null").map(|()| Value::Null),
            b't' => self.literal("true").map(|()| Value::Boolean(true)),
            b'f' => self.literal("false").map(|()| Value::Boolean(false)),
            b'{' | b'[' => self.nested(),
            _ => self.number(),
        }
    }

    #[inline]
    fn number(&mut self) -> Option<Value<'a>> {
        let start = self.at;
        let negative = self.byte(b'-').is_some();
        let whole = if self.byte(b'0').is_some() { 0 } else { self.digits()? };
        if !matches!(self.peek(), Some(b'.' | b'e' | b'E')) {
            return Some(match self.at - start {
                ..=15 => Value::Integer(if negative { -whole } else { whole }),
                _ => Value::of_integer(self.text.get(start..self.at)?),
            });
        }
        if self.byte(b'.').is_some() {
            self.digits()?;
        }
        let has_exponent = self.byte(b'e').or_else(|| self.byte(b'E')).is_some();
        if has_exponent {
            self.byte(b'+').or_else(|| self.byte(b'-'));
            self.digits()?;
        }
        Some(Value::of_decimal(self.text.get(start..self.at)?, has_exponent))
    }

    /// One digit or more. Their value wraps if there are too many.
    #[inline]
    fn digits(&mut self) -> Option<i64> {
        let (start, mut number) = (self.at, 0i64);
        while let Some(digit @ b'0'..=b'9') = self.peek() {
            number = number.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
            self.at += 1;
        }
        (self.at > start).then_some(number)
    }

    /// Skipping does not recurse, so any depth is safe.
    fn nested(&mut self) -> Option<Value<'a>> {
        let rest = self.text.get(self.at..)?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.at += values.byte_offset();
        rest.get(..values.byte_offset()).map(Value::Text)
    }

    fn escape(&mut self) -> Option<()> {
        match self.next()? {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(()),
            b'u' => (0..4).all(|_| self.next().is_some_and(|byte| byte.is_ascii_hexdigit())).then_some(()),
            _ => None,
        }
    }

    /// Moves, eight bytes at a time, up to the next quote, backslash or control character.
    #[inline]
    fn skip_plain_words(&mut self) {
        const ONES: u64 = u64::MAX / 255;
        let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES << 7);
        while let Some(bytes) = self.text.as_bytes().get(self.at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*bytes);
            let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            let found = below(word, 0x20) | equal(b'"') | equal(b'\\');
            self.at += found.trailing_zeros() as usize / 8;
            if found != 0 {
                return;
            }
        }
    }

    #[inline]
    fn punctuation(&mut self, wanted: u8) -> Option<()> {
        self.byte(wanted).or_else(|| {
            self.skip_space();
            self.byte(wanted)
        })
    }

    #[inline]
    fn skip_space(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
    }

    #[inline]
    fn byte(&mut self, wanted: u8) -> Option<()> {
        (self.peek() == Some(wanted)).then(|| self.at += 1)
    }

    #[inline]
    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }
}
