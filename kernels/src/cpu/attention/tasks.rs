//! Cuts a step's attention into tasks.

use std::ops::Range;

use super::CHUNK_TOKENS;
use crate::batch::visible;
use crate::cpu::tile::TILE_ROWS;
use crate::{AttentionShape, Batch, Span};

const QUERIES_PER_GROUP: usize = 8 * TILE_ROWS;
/// With fewer tasks of like size than this for each thread, some threads would be idle for much of the time.
const MIN_TASKS_PER_THREAD: usize = 4;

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

    /// In tiles times chunks.
    fn work(&self) -> usize {
        self.len.div_ceil(TILE_ROWS) * self.chunks().len()
    }

    /// A prompt has many groups already, and the results of each of their chunks would take much memory.
    fn may_be_split(&self) -> bool {
        self.chunks().len() > 1 && self.span.rows.len() * self.shape.heads.group() <= QUERIES_PER_GROUP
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

/// A task for each group, in their order. A long stream that decodes has only a group for each key head, which may be too
/// much of the work for one thread. Each of its chunks is then a task.
pub fn cut_into_tasks(groups: &[QueryGroup], threads: usize) -> Vec<Task> {
    let total_work: usize = groups.iter().map(QueryGroup::work).sum();
    let mut tasks = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let is_too_large = threads > 1 && group.work() * MIN_TASKS_PER_THREAD * threads > total_work;
        if is_too_large && group.may_be_split() {
            tasks.extend(group.chunks().map(|chunk| Task { group: index, chunks: chunk..chunk + 1, is_partial: true }));
        } else {
            tasks.push(Task { group: index, chunks: group.chunks(), is_partial: false });
        }
    }
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CacheSlots, Heads};

    /// Each span is given by its rows and its first position. There are 8 key heads, with 4 queries each.
    fn num_partial_tasks(spans: &[(usize, usize)], threads: usize) -> usize {
        let mut batch = Batch::default();
        for &(rows, position) in spans {
            batch.push(&vec![0; rows], position, CacheSlots::of_blocks(&[]));
        }
        let shape = AttentionShape { heads: Heads { query: 32, kv: 8, dim: 128 }, window: None };
        cut_into_tasks(&query_groups(&batch, shape), threads).iter().filter(|task| task.is_partial).count()
    }

    #[test]
    fn only_a_stream_that_would_keep_other_threads_waiting_is_split() {
        let long = (1, 100 * CHUNK_TOKENS - 1);
        let one_long_of_eight = [&[long][..], &[(1, 600); 7]].concat();
        assert_eq!(num_partial_tasks(&one_long_of_eight, 16), 8 * 100);
        assert_eq!(num_partial_tasks(&[long; 8], 16), 0);
        assert_eq!(num_partial_tasks(&[long], 1), 0);
        assert_eq!(num_partial_tasks(&[(256, 100_000)], 64), 0);
    }
}
