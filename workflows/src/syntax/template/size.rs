//! The size of a value in a Jinja or Go template.

/// The bytes that an item of a list or a map counts for, apart from its text.
pub const ITEM_BYTES: usize = 8;

/// The size of a value when it is serialized. A shared part counts each time that it appears.
#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    /// Bytes of text.
    pub text: usize,
    /// Items, keys and values at every level.
    pub items: usize,
    /// Levels of lists and maps.
    pub depth: usize,
}

impl Size {
    pub fn bytes(self) -> usize {
        self.text + self.items * ITEM_BYTES
    }

    /// The size in bytes when each item is on its own line, indented by `width` for each level.
    pub fn indented(self, width: usize) -> usize {
        (self.items * self.depth).saturating_mul(width).saturating_add(self.bytes())
    }

    /// The size of two values side by side.
    pub fn plus(self, other: Self) -> Self {
        let depth = self.depth.max(other.depth);
        Self { text: self.text + other.text, items: self.items + other.items, depth }
    }
}
