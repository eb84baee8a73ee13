//! Cuts a step's attention into tasks.

use std::ops::Range;

use super::CHUNK_TOKENS;
use crate::batch::visible;
use crate::cpu::tile::TILE_ROWS;
use crate::{AttentionShape, Batch, Span};

const QUERIES_PER_GROUP: usize = 8 * TILE_ROWS;
/// With fewer groups than this for each thread, some threads would be idle for much of the time.
const MIN_GROUPS_PER_THREAD: usize = 4;

/// Some of a span's queries on one key head. Its methods take a query's index in the group.
pub struct QueryGroup<'a> {
    pub span: &'a Span,
    pub kv_head: usize,
    /// The span's queries on a key head are numbered row by row.
    first: usize,
    pub len: usize,
    shape: AttentionShape,
}

impl QueryGroup<'_> {
    #[inline(always)]
    pub fn row_and_head(&self, query: usize) -> (usize, usize) {
        let (index, per_row) = (self.first + query, self.shape.heads.group());
        (self.span.rows.start + index / per_row, self.kv_head * per_row + index % per_row)
    }

    #[inline(always)]
    pub fn visible_to(&self, query: usize) -> Range<usize> {
        let (row, _) = self.row_and_head(query);
        visible(self.span.position(row), self.shape.window)
    }

    /// Those in which any query sees a key.
    fn chunks(&self) -> Range<usize> {
        self.visible_to(0).start / CHUNK_TOKENS..self.visible_to(self.len - 1).end.div_ceil(CHUNK_TOKENS)
    }
}

pub struct Task {
    pub group: usize,
    pub chunks: Range<usize>,
    /// Whether other tasks have the group's other chunks.
    pub is_partial: bool,
}

pub fn query_groups(batch: &Batch, shape: AttentionShape) -> Vec<QueryGroup<'_>> {
    let mut groups = Vec::new();
    for span in &batch.spans {
        let total = span.rows.len() * shape.heads.group();
        for kv_head in 0..shape.heads.kv {
            // Later queries attend to more positions. With the short tasks last, the threads end closer together.
            for first in (0..total).step_by(QUERIES_PER_GROUP).rev() {
                groups.push(QueryGroup { span, kv_head, first, len: QUERIES_PER_GROUP.min(total - first), shape });
            }
        }
    }
    groups
}

/// A task for each group. One stream that decodes has only a group for each key head, so there each chunk is a task.
pub fn cut_into_tasks(groups: &[QueryGroup], threads: usize) -> Vec<Task> {
    let has_few_groups = threads > 1 && groups.len() < MIN_GROUPS_PER_THREAD * threads;
    let mut tasks = Vec::new();
    for (group, chunks) in groups.iter().map(QueryGroup::chunks).enumerate() {
        if has_few_groups && chunks.len() > 1 {
            tasks.extend(chunks.map(|chunk| Task { group, chunks: chunk..chunk + 1, is_partial: true }));
        } else {
            tasks.push(Task { group, chunks, is_partial: false });
        }
    }
    tasks
}
