//! Cuts work into even parts.

use std::ops::Range;

/// `0..items` cut into `parts` ranges whose lengths differ by one at most.
#[derive(Clone, Copy)]
pub struct Split {
    pub items: usize,
    pub parts: usize,
}

impl Split {
    /// The fewest parts of at most `per_part` items.
    pub fn at_most(items: usize, per_part: usize) -> Self {
        Self { items, parts: items.div_ceil(per_part) }
    }

    /// For cheap work on each row: a few rows are not worth another thread's cache misses.
    pub fn rows(rows: usize) -> Self {
        Self::at_most(rows, 8)
    }

    /// The index of the part that has `item`.
    #[inline(always)]
    pub fn part_with(self, item: usize) -> usize {
        ((item + 1) * self.parts - 1) / self.items
    }

    #[inline(always)]
    pub fn part(self, index: usize) -> Range<usize> {
        self.items * index / self.parts..self.items * (index + 1) / self.parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_found_in_its_part() {
        for items in 1..30 {
            for parts in 1..=items {
                let split = Split { items, parts };
                assert!((0..items).all(|item| split.part(split.part_with(item)).contains(&item)), "{items} in {parts}");
            }
        }
    }
}
