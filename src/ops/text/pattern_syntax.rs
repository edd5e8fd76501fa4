//! Translates regular expressions from RE2's syntax to that of Rust's `regex`.
//!
//! The two look alike, but Rust gives a meaning to much that RE2 takes literally: `--`, `&&`, `~~` and `[` in a class, a
//! stray brace, `\<`. So the pattern is read by RE2's grammar, and each literal character is written as an escape.

use crate::error::{Error, Result, bail, ensure};

/// The greatest count that RE2 takes in `{n,m}`.
const MOST_REPEATS: u32 = 1000;
/// A class without members, which Rust has no plainer way to write.
const NOTHING: &str = r"[^\x{0}-\x{10ffff}]";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "word",
    "xdigit",
];

pub(super) fn translate(source: &str) -> Result<String> {
    let mut reader = Reader { rest: source };
    let mut translated = String::new();
    let mut follows_repetition = false;
    while !reader.rest.is_empty() {
        if let Some(repetition) = reader.repetition()? {
            ensure!(!follows_repetition, "one repetition follows another");
            translated += repetition;
            follows_repetition = true;
        } else {
            translated += &reader.item()?;
            follows_repetition = false;
        }
    }
    Ok(translated)
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    fn character(&mut self) -> Result<char> {
        let next = self.rest.chars().next().ok_or_else(|| Error::invalid("it ends too early"))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    /// Reads up to and including `end`, and gives what stands before it.
    fn until(&mut self, end: &str) -> Result<&'a str> {
        let Some((before, after)) = self.rest.split_once(end) else { bail!("a `{end}` is missing") };
        self.rest = after;
        Ok(before)
    }

    /// Reads `*`, `+`, `?` or counts in braces, with the `?` that makes them lazy. Both syntaxes spell these alike.
    fn repetition(&mut self) -> Result<Option<&'a str>> {
        let start = self.rest;
        if let Some((greatest, rest)) = counts(start) {
            ensure!(greatest <= MOST_REPEATS, "{greatest} repetitions are over the limit of {MOST_REPEATS}");
            self.rest = rest;
        } else if !(self.eat("*") || self.eat("+") || self.eat("?")) {
            return Ok(None);
        }
        self.eat("?");
        Ok(Some(&start[..start.len() - self.rest.len()]))
    }

    /// Reads the next thing outside a class that is no repetition.
    fn item(&mut self) -> Result<String> {
        if let Some(class) = self.escaped_class()? {
            return Ok(class);
        }
        // Word boundaries keep to ASCII.
        for (anchor, translated) in [(r"\A", r"\A"), (r"\z", r"\z"), (r"\b", r"(?-u:\b)"), (r"\B", r"(?-u:\B)")] {
            if self.eat(anchor) {
                return Ok(translated.to_owned());
            }
        }
        if self.eat(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            self.rest = rest;
            return Ok(quoted.chars().map(|character| literal(character.into())).collect());
        }
        if self.eat("(?") {
            return self.special_group();
        }
        Ok(match self.character()? {
            '[' => self.class()?,
            '\\' => literal(self.escape()?),
            operator @ ('(' | ')' | '|' | '^' | '$' | '.') => operator.to_string(),
            other => literal(other.into()),
        })
    }

    /// Reads what follows `(?`: a name or flags.
    fn special_group(&mut self) -> Result<String> {
        ensure!(!["=", "!", "<=", "<!"].iter().any(|kind| self.rest.starts_with(kind)), "RE2 has no look-around");
        if self.eat("P<") || self.eat("<") {
            // Replacements name groups only by their numbers.
            let name = self.until(">")?;
            ensure!(is_name(name), "`{name}` can't name a group");
            return Ok("(".to_owned());
        }
        let mut enabled = String::new();
        let mut disabled = String::new();
        let mut is_disabling = false;
        let end = loop {
            match self.character()? {
                flag @ ('i' | 'm' | 's' | 'U') => {
                    // Rust refuses a flag that stands twice; in RE2 the last mention counts.
                    enabled.retain(|other| other != flag);
                    disabled.retain(|other| other != flag);
                    if is_disabling { disabled.push(flag) } else { enabled.push(flag) }
                }
                '-' if !is_disabling => is_disabling = true,
                end @ (':' | ')') => break end,
                other => bail!("RE2 has no flag `{other}`"),
            }
        };
        if !is_disabling && enabled.is_empty() && end == ')' {
            return Ok(String::new());
        }
        let minus = if is_disabling { "-" } else { "" };
        Ok(format!("(?{enabled}{minus}{disabled}{end}"))
    }

    /// Reads what follows `[`.
    fn class(&mut self) -> Result<String> {
        let mut translated = String::from(if self.eat("^") { "[^" } else { "[" });
        // A closing bracket that comes first is a member.
        loop {
            translated += &self.member()?;
            if self.eat("]") {
                return Ok(translated + "]");
            }
        }
    }

    /// Reads a character, a range or a named class inside a class.
    fn member(&mut self) -> Result<String> {
        if let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) {
            ensure!(POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)), "there is no class `[:{name}:]`");
            self.rest = rest;
            return Ok(format!("[:{name}:]"));
        }
        if let Some(class) = self.escaped_class()? {
            return Ok(class);
        }
        let first = self.code_point()?;
        // A dash that comes last is a member.
        let is_range = !self.rest.starts_with("-]") && self.eat("-");
        let last = if is_range { self.code_point()? } else { first };
        ensure!(first <= last, "a range ends before it starts");
        Ok(range(first, last))
    }

    fn code_point(&mut self) -> Result<u32> {
        match self.character()? {
            '\\' => self.escape(),
            other => Ok(other.into()),
        }
    }

    /// Reads `\d`, `\pL` or the like. Perl's classes keep to ASCII.
    fn escaped_class(&mut self) -> Result<Option<String>> {
        let perl_classes = [
            (r"\d", "[0-9]"),
            (r"\D", "[^0-9]"),
            (r"\s", r"[\t\n\f\r ]"),
            (r"\S", r"[^\t\n\f\r ]"),
            (r"\w", "[0-9A-Za-z_]"),
            (r"\W", "[^0-9A-Za-z_]"),
        ];
        for (name, members) in perl_classes {
            if self.eat(name) {
                return Ok(Some(members.to_owned()));
            }
        }
        let mut is_negated = self.eat(r"\P");
        if !is_negated && !self.eat(r"\p") {
            return Ok(None);
        }
        let name = if self.eat("{") {
            is_negated ^= self.eat("^");
            self.until("}")?.to_owned()
        } else {
            self.character()?.to_string()
        };
        ensure!(is_name(&name), "there is no Unicode class `{name}`");
        let members = match name.as_str() {
            // RE2 leaves unassigned code points out of the category "other".
            "C" => r"\p{Cc}\p{Cf}\p{Co}".to_owned(),
            "Cs" => NOTHING.to_owned(),
            _ => format!(r"\p{{{name}}}"),
        };
        Ok(Some(if is_negated { format!("[^{members}]") } else { format!("[{members}]") }))
    }

    /// Reads what follows a backslash that stands for one code point.
    fn escape(&mut self) -> Result<u32> {
        let octal_digits = self.rest.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
        // A single digit other than 0 would be a backreference.
        if octal_digits > 1 || self.rest.starts_with('0') {
            let (digits, rest) = self.rest.split_at(octal_digits);
            self.rest = rest;
            return code_point_from(digits, 8);
        }
        Ok(match self.character()? {
            'x' if self.eat("{") => code_point_from(self.until("}")?, 16)?,
            'x' => code_point_from(&String::from_iter([self.character()?, self.character()?]), 16)?,
            'a' => 0x07,
            't' => 0x09,
            'n' => 0x0a,
            'v' => 0x0b,
            'f' => 0x0c,
            'r' => 0x0d,
            'C' => bail!("`\\C`, which matches one byte of a character, is not supported"),
            other if other.is_ascii() && !other.is_ascii_alphanumeric() => other.into(),
            other => bail!("RE2 has no escape `\\{other}`"),
        })
    }
}

/// If the text starts with `{n}`, `{n,}` or `{n,m}`: the greater count, and what follows the braces.
fn counts(text: &str) -> Option<(u32, &str)> {
    let (least, rest) = count(text.strip_prefix('{')?)?;
    let (most, rest) = match rest.strip_prefix(',') {
        Some(rest) => count(rest).unwrap_or((least, rest)),
        None => (least, rest),
    };
    Some((least.max(most), rest.strip_prefix('}')?))
}

/// A number with a leading zero or with over nine digits is no count to RE2, and its braces are then literal.
fn count(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    if digits.len() > 9 || (digits.len() > 1 && digits.starts_with('0')) {
        return None;
    }
    Some((digits.parse().ok()?, rest))
}

fn code_point_from(digits: &str, radix: u32) -> Result<u32> {
    match u32::from_str_radix(digits, radix) {
        Ok(code) if code <= char::MAX.into() && !digits.starts_with('+') => Ok(code),
        _ => bail!("`{digits}` is not the number of a character"),
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|character| character.is_alphanumeric() || character == '_')
}

/// RE2 lets a pattern name surrogates, which UTF-8 text never holds.
fn is_surrogate(code: u32) -> bool {
    (0xd800..=0xdfff).contains(&code)
}

fn literal(code: u32) -> String {
    if is_surrogate(code) { NOTHING.to_owned() } else { format!(r"\x{{{code:x}}}") }
}

fn range(first: u32, last: u32) -> String {
    let first = if is_surrogate(first) { 0xe000 } else { first };
    let last = if is_surrogate(last) { 0xd7ff } else { last };
    if first > last { NOTHING.to_owned() } else { format!("{}-{}", literal(first), literal(last)) }
}
