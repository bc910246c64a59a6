//! Finds the rows that a program wrote in what a logger has made of them.
//!
//! A logger may join rows with an escape, or put them in JSON strings, which the next logger may
//! quote again. Text is only ever inserted, so every byte of the log is kept as it was spelled.

use regex::bytes::Regex;

use super::pattern;
use crate::json;

/// How many times a row may have been quoted.
const MAX_DEPTH: usize = 4;

/// Text to put at a position. A list of them is in the order of their positions.
pub type Insertion = (usize, String);

/// Takes a row without its ending, and what would end a new row after it.
pub type Visitor<'a> = dyn FnMut(&[u8], &str) -> Vec<Insertion> + 'a;

pub struct Rows {
    /// Every row that matters has this, however it has been escaped.
    hint: Regex,
    /// The end of a frame, or a part of a report.
    subject: Regex,
    line_end: Regex,
    /// A line end as rsyslog escapes it, or as in a string that is cut short or not JSON's.
    joint: Regex,
    string: Regex,
    escape: Regex,
    /// How journald writes a message that has colours, or is not UTF-8.
    byte_array: Regex,
}

/// A string's contents, and the way back to how they were spelled.
struct Unquoted {
    text: Vec<u8>,
    /// Where each escape ends: in `text`, and in the log.
    ends: Vec<(usize, usize)>,
}

impl Rows {
    pub fn new() -> Self {
        Self {
            hint: pattern(r"0[xX]|report|build-id"),
            subject: pattern(
                r"0[xX][[:xdigit:]]+[\])]|\*\*\* (?:unwind-cursor|end of) report|build-id \w+ \[",
            ),
            line_end: pattern(r"\r\n?|\n"),
            joint: pattern(r"#015(?:#012)?|#012|(?:\\+r)?\\+n"),
            string: pattern(r#"(?:^|[\s\x1e\[{:,=])"(?:[^"\\]|\\.)*""#),
            byte_array: pattern(r#""MESSAGE" ?: ?(\[[0-9, ]+\])"#),
            escape: pattern(
                r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\.",
            ),
        }
    }

    /// Shows `visit` the rows in `text`, and gives its insertions as `text` must have them.
    pub fn visit(&self, text: &[u8], visit: &mut Visitor<'_>) -> Vec<Insertion> {
        match self.byte_array.captures(text).and_then(|found| found.get(1)) {
            Some(array) => moved(self.in_bytes(array.as_bytes(), visit), array.start()).collect(),
            None if self.hint.is_match(text) => self.in_text(text, 0, visit),
            None => Vec::new(),
        }
    }

    fn in_bytes(&self, array: &[u8], visit: &mut Visitor<'_>) -> Vec<Insertion> {
        let text: Vec<u8> = serde_json::from_slice(array).unwrap_or_default();
        // An insertion always follows a byte, so it goes where that byte's number ends.
        let mut ends = memchr::memchr2_iter(b',', b']', array);
        let (mut passed, mut end) = (0, 0);
        let insertions = self.in_text(&text, 1, visit).into_iter().map(|(at, text)| {
            end = ends.by_ref().take(at - passed).last().unwrap_or(end);
            passed = at;
            (end, text.bytes().map(|byte| format!(",{byte}")).collect())
        });
        insertions.collect()
    }

    fn in_text(&self, text: &[u8], depth: usize, visit: &mut Visitor<'_>) -> Vec<Insertion> {
        each_part(text, &self.line_end, "\n", &mut |line, ending| {
            self.in_line(line, ending, depth, visit)
        })
    }

    fn in_line(
        &self,
        line: &[u8],
        ending: &str,
        depth: usize,
        visit: &mut Visitor<'_>,
    ) -> Vec<Insertion> {
        let (mut insertions, mut done) = (Vec::new(), 0);
        for found in self.string.find_iter(line).take_while(|_| depth < MAX_DEPTH) {
            if !self.hint.is_match(found.as_bytes()) {
                continue;
            }
            let opening = if line[found.start()] == b'"' { 1 } else { 2 };
            let string = found.start() + opening..found.end() - 1;
            let unquoted = self.unquote(&line[string.clone()]);
            // Other quotes may be part of a row: of a function's name, say.
            if !self.subject.is_match(&unquoted.text) {
                continue;
            }
            let before = each_part(&line[done..string.start], &self.joint, ending, visit);
            insertions.extend(moved(before, done));
            for (at, text) in self.in_text(&unquoted.text, depth + 1, visit) {
                let quoted = json::text(&text.into());
                let at = string.start + unquoted.position_in_log(at);
                insertions.push((at, quoted[1..quoted.len() - 1].into()));
            }
            done = string.end;
        }
        insertions.extend(moved(each_part(&line[done..], &self.joint, ending, visit), done));
        insertions
    }

    /// Goes escape by escape, to know where each was.
    fn unquote(&self, string: &[u8]) -> Unquoted {
        let (mut text, mut ends, mut done) = (Vec::new(), Vec::new(), 0);
        for escape in self.escape.find_iter(string) {
            let quoted = [b"\"", escape.as_bytes(), b"\""].concat();
            // Half a surrogate pair, or another language's escape, stays as it is.
            let Ok(meaning) = serde_json::from_slice::<String>(&quoted) else { continue };
            text.extend(&string[done..escape.start()]);
            text.extend(meaning.as_bytes());
            done = escape.end();
            ends.push((text.len(), done));
        }
        text.extend(&string[done..]);
        Unquoted { text, ends }
    }
}

impl Unquoted {
    fn position_in_log(&self, at: usize) -> usize {
        let passed = &self.ends[..self.ends.partition_point(|&(end, _)| end <= at)];
        passed.last().map_or(at, |(in_text, in_log)| in_log + (at - in_text))
    }
}

/// Visits the parts between separators. The last is taken to end as the one before it did, and an
/// only one in `ending`.
fn each_part<'a>(
    text: &'a [u8],
    separator: &Regex,
    mut ending: &'a str,
    visit: &mut Visitor<'_>,
) -> Vec<Insertion> {
    let (mut insertions, mut start) = (Vec::new(), 0);
    for found in separator.find_iter(text) {
        ending = str::from_utf8(found.as_bytes()).expect("separators are ASCII");
        insertions.extend(moved(visit(&text[start..found.start()], ending), start));
        start = found.end();
    }
    if start < text.len() {
        insertions.extend(moved(visit(&text[start..], ending), start));
    }
    insertions
}

fn moved(insertions: Vec<Insertion>, by: usize) -> impl Iterator<Item = Insertion> {
    insertions.into_iter().map(move |(at, text)| (at + by, text))
}
