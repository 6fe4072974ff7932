//! JSON indented by four spaces. serde_json's own formatter writes each level apart, and indentation
//! is most of a table.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// A comma, and then the start of a line.
const BREAK: &[u8; 34] = b",\n                                ";

pub(super) fn indented(value: &impl Serialize, likely_size: usize) -> String {
    let mut bytes = Vec::with_capacity(likely_size);
    value
        .serialize(&mut Serializer::with_formatter(&mut bytes, Indent::default()))
        .expect("a table has only string keys, and memory takes every write");
    bytes.push(b'\n');
    String::from_utf8(bytes).expect("serde_json writes UTF-8")
}

#[derive(Default)]
struct Indent {
    spaces: usize,
    /// Whether the innermost list or object has an entry.
    has_entries: bool,
}

impl Indent {
    #[inline]
    fn open<W: ?Sized + Write>(&mut self, writer: &mut W, bracket: &[u8; 1]) -> io::Result<()> {
        self.spaces += 4;
        self.has_entries = false;
        writer.write_all(bracket)
    }

    #[inline]
    fn close<W: ?Sized + Write>(&mut self, writer: &mut W, bracket: &[u8; 1]) -> io::Result<()> {
        self.spaces -= 4;
        if std::mem::replace(&mut self.has_entries, true) {
            self.new_line(writer, false)?;
        }
        writer.write_all(bracket)
    }

    #[inline]
    fn new_line<W: ?Sized + Write>(&self, writer: &mut W, has_comma: bool) -> io::Result<()> {
        let end = BREAK.len().min(2 + self.spaces);
        writer.write_all(&BREAK[usize::from(!has_comma)..end])?;
        for _ in end..2 + self.spaces {
            writer.write_all(b" ")?;
        }
        Ok(())
    }
}

impl Formatter for Indent {
    #[inline]
    fn begin_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    #[inline]
    fn end_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    #[inline]
    fn begin_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    #[inline]
    fn end_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }

    #[inline]
    fn begin_array_value<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.has_entries = true;
        self.new_line(writer, !is_first)
    }

    #[inline]
    fn begin_object_key<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    #[inline]
    fn begin_object_value<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}
