//! Where each layer's keys and values lie in the KV cache.
//!
//! Layers with the same window form a group, and a sequence has a block table for each group. So a block that has left
//! a window can be freed while the other groups keep theirs. All groups draw on one pool of equal pages, so that what
//! one frees can serve another. A block takes as many pages as its group's layers fill.
//!
//! The cache is some tensors, and a page is one row of each. Gemma 3 27B has 10 full layers and 52 with a window. Its
//! cache is 5 tensors, and a block takes 2 pages in the one group and 11 in the other. Where all layers are alike, each
//! has a tensor, and a block is a page.

use crate::{BLOCK_TOKENS, BlockTable, Heads, Span};

/// A group's last page may be partly unused, by up to one part in this many of what its layers fill.
const ROWS_PER_UNUSED_ROW: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionShape {
    pub heads: Heads,
    /// How many positions a token sees, its own included. `None` is all of them.
    pub window: Option<usize>,
}

impl AttentionShape {
    /// The keys and values of one block.
    fn block_numbers(self) -> usize {
        2 * BLOCK_TOKENS * self.heads.kv_width()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheGroup {
    pub window: Option<usize>,
    pub pages_per_block: usize,
}

/// The number format of keys and values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum KvDtype {
    /// f16 or bf16 on a CPU, and bf16 on a GPU.
    #[default]
    Half,
    /// E4M3.
    Fp8,
}

impl KvDtype {
    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Half => 2,
            Self::Fp8 => 1,
        }
    }
}

#[derive(Clone, Debug)]
pub struct KvLayout {
    pub dtype: KvDtype,
    pub groups: Vec<CacheGroup>,
    pub(crate) layers: Vec<LayerPlace>,
    pub(crate) num_tensors: usize,
    /// A row holds one block of the widest layer, or of several narrower ones.
    pub(crate) row_numbers: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct LayerPlace {
    pub shape: AttentionShape,
    pub group: usize,
    pub pages_per_block: usize,
    /// Which of a block's pages has this layer.
    pub page_index: usize,
    pub tensor: usize,
    /// In numbers, from the start of the page's row in that tensor.
    pub offset: usize,
}

/// The rows that one block of a group fills.
struct GroupRows {
    window: Option<usize>,
    num_rows: usize,
    used_of_last_row: usize,
}

impl KvLayout {
    /// There must be at least one layer.
    pub fn new(layers: &[AttentionShape]) -> Self {
        let row_numbers = layers.iter().map(|layer| layer.block_numbers()).max().expect("a cache has a layer");
        let mut groups: Vec<GroupRows> = Vec::new();
        let mut places = Vec::new();
        for &shape in layers {
            let index = groups.iter().position(|group| group.window == shape.window).unwrap_or(groups.len());
            if index == groups.len() {
                groups.push(GroupRows { window: shape.window, num_rows: 1, used_of_last_row: 0 });
            }
            let group = &mut groups[index];
            if group.used_of_last_row + shape.block_numbers() > row_numbers {
                group.num_rows += 1;
                group.used_of_last_row = 0;
            }
            places.push((shape, index, group.num_rows - 1, group.used_of_last_row));
            group.used_of_last_row += shape.block_numbers();
        }

        let num_tensors = rows_per_page(&groups);
        let pages_of = |group: &GroupRows| group.num_rows.div_ceil(num_tensors);
        let place = |(shape, group, row, offset): (_, usize, usize, _)| LayerPlace {
            shape,
            group,
            pages_per_block: pages_of(&groups[group]),
            page_index: row / num_tensors,
            tensor: row % num_tensors,
            offset,
        };
        Self {
            dtype: KvDtype::Half,
            layers: places.into_iter().map(place).collect(),
            groups: groups
                .iter()
                .map(|group| CacheGroup { window: group.window, pages_per_block: pages_of(group) })
                .collect(),
            num_tensors,
            row_numbers,
        }
    }

    pub fn of_one_layer(heads: Heads, window: Option<usize>) -> Self {
        Self::new(&[AttentionShape { heads, window }])
    }

    pub fn with_dtype(self, dtype: KvDtype) -> Self {
        Self { dtype, ..self }
    }

    pub fn page_bytes(&self) -> usize {
        self.num_tensors * self.row_numbers * self.dtype.size()
    }

    /// The pages of one block in every group.
    pub fn pages_per_block(&self) -> usize {
        self.groups.iter().map(|group| group.pages_per_block).sum()
    }

    /// For a caller that frees nothing, and so can number the blocks of all groups together.
    pub fn tables_of(&self, blocks: &[u32]) -> Vec<BlockTable> {
        let mut tables = vec![BlockTable::default(); self.groups.len()];
        for &block in blocks {
            let mut pages = block * self.pages_per_block() as u32..;
            for (table, group) in tables.iter_mut().zip(&self.groups) {
                table.pages.extend(pages.by_ref().take(group.pages_per_block));
            }
        }
        tables
    }
}

/// As many as leave little unused, since larger pages make shorter tables.
fn rows_per_page(groups: &[GroupRows]) -> usize {
    let most = groups.iter().map(|group| group.num_rows).max().unwrap_or(1);
    let wastes_little = |rows: usize, group: &GroupRows| {
        group.num_rows.next_multiple_of(rows) - group.num_rows <= group.num_rows / ROWS_PER_UNUSED_ROW
    };
    (1..=most).rfind(|&rows| groups.iter().all(|group| wastes_little(rows, group))).unwrap_or(1)
}

impl LayerPlace {
    /// The page that has this layer's part of the span's `block`, which is counted from position 0.
    #[inline(always)]
    pub fn page(&self, span: &Span, block: usize) -> u32 {
        self.pages_from(span, block)[0]
    }

    /// That page, and at every `pages_per_block` entries the next block's.
    #[inline(always)]
    pub fn pages_from<'a>(&self, span: &'a Span, block: usize) -> &'a [u32] {
        let table = &span.cache.tables[self.group];
        &table.pages[block * self.pages_per_block + self.page_index - table.num_freed_pages..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every sixth layer is full.
    fn gemma(num_layers: usize, [windowed, full]: [(usize, usize); 2]) -> KvLayout {
        let shape = |(kv, dim), window| AttentionShape { heads: Heads { query: 32, kv, dim }, window };
        let layer =
            |number: usize| if number.is_multiple_of(6) { shape(full, None) } else { shape(windowed, Some(1024)) };
        KvLayout::new(&Vec::from_iter((1..=num_layers).map(layer)))
    }

    fn pages(layout: &KvLayout) -> Vec<usize> {
        layout.groups.iter().map(|group| group.pages_per_block).collect()
    }

    #[test]
    fn layers_that_are_alike_take_one_page_and_waste_nothing() {
        let layout = KvLayout::new(&[AttentionShape { heads: Heads { query: 32, kv: 8, dim: 128 }, window: None }; 32]);
        assert_eq!((pages(&layout), layout.page_bytes()), (vec![1], 2 << 20));
    }

    #[test]
    fn no_two_layers_of_a_group_overlap_and_narrow_layers_share_a_row() {
        for (layout, expected) in [(gemma(62, [(16, 128); 2]), [11, 2]), (gemma(60, [(16, 256), (4, 512)]), [10, 1])] {
            assert_eq!(pages(&layout), expected);
            for (index, one) in layout.layers.iter().enumerate() {
                assert!(one.offset + one.shape.block_numbers() <= layout.row_numbers);
                for other in &layout.layers[..index] {
                    let row = |place: &LayerPlace| (place.group, place.page_index, place.tensor);
                    assert!(row(one) != row(other) || other.offset + other.shape.block_numbers() <= one.offset);
                }
            }
        }
    }
}
