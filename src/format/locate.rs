//! From byte offsets to lines, columns and JSON pointers.

use super::node::{Node, Tree};
use super::raw::Kind;

/// A key as a JSON pointer spells it.
pub(crate) fn pointer_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Locates offsets in one pass, however many there are, as long as they are asked for in rising
/// order.
pub(crate) struct Locator<'d> {
    tree: &'d Tree,
    offset: usize,
    line: usize,
    column: usize,
    /// One cursor for each depth of the last pointer.
    cursors: Vec<Cursor<'d>>,
}

/// How far the search has come among the children of a list or an object.
struct Cursor<'d> {
    parent: Node<'d>,
    child: Node<'d>,
    position: usize,
}

impl<'d> Locator<'d> {
    pub(super) fn new(tree: &'d Tree) -> Self {
        let offset = if tree.text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        Self { tree, offset, line: 1, column: 1, cursors: Vec::new() }
    }

    /// The line and the column in characters, both from 1.
    pub fn position(&mut self, offset: usize) -> (usize, usize) {
        let mut passed = &self.tree.text[self.offset..offset.max(self.offset)];
        self.offset += passed.len();
        if let Some(last) = memchr::memrchr(b'\n', passed.as_bytes()) {
            self.line += memchr::memchr_iter(b'\n', passed.as_bytes()).count();
            self.column = 1;
            passed = &passed[last + 1..];
        }
        self.column += passed.chars().count();
        (self.line, self.column)
    }

    /// The pointer of the innermost value that holds `offset`, itself or in its key.
    pub fn pointer(&mut self, offset: usize) -> String {
        let mut pointer = String::new();
        let Some(mut parent) = self.tree.root() else { return pointer };
        for depth in 0.. {
            let Some((child, position)) = self.child_at(parent, depth, offset as u32) else {
                break;
            };
            pointer.push('/');
            if parent.kind() == Kind::Object {
                pointer += &pointer_step(&child.key().text());
            } else {
                pointer += &position.to_string();
            }
            parent = child;
        }
        pointer
    }

    fn child_at(
        &mut self,
        parent: Node<'d>,
        depth: usize,
        offset: u32,
    ) -> Option<(Node<'d>, usize)> {
        let is_object = parent.kind() == Kind::Object;
        if self.cursors.get(depth).is_none_or(|cursor| cursor.parent.index != parent.index) {
            let first = parent.members().map(|(_, value)| value).chain(parent.items()).next()?;
            self.cursors.truncate(depth);
            self.cursors.push(Cursor { parent, child: first, position: 0 });
        }
        let Cursor { child, position, .. } = &mut self.cursors[depth];
        while child.span().end <= offset {
            let next = child.sibling_in(parent)?;
            *child = if is_object { next.sibling_in(parent)? } else { next };
            *position += 1;
        }
        let start = if is_object { child.key() } else { *child }.span().start;
        (start <= offset).then_some((*child, *position))
    }
}
