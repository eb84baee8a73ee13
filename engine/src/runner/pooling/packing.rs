//! Decides which inputs each step computes.
//!
//! The running calls take turns, an input each, until the step is full. So a query that is running passes a call with
//! a thousand documents, and that call is not starved by a stream of queries.

use std::collections::{BTreeMap, VecDeque};

use crate::model::PoolingInput;

/// Must rise with the order of arrival.
pub type CallId = u64;

struct Queued {
    id: CallId,
    /// Never empty.
    inputs: VecDeque<PoolingInput>,
}

#[derive(Default)]
pub struct Step {
    /// The calls that start running.
    pub admitted: Vec<CallId>,
    /// A call's inputs come in its own order.
    pub inputs: Vec<PoolingInput>,
    /// For each input, its call.
    pub owners: Vec<CallId>,
    pub num_tokens: usize,
}

pub struct Packer {
    max_calls: usize,
    max_tokens: usize,
    /// By priority, and then by arrival.
    waiting: BTreeMap<(i64, CallId), Queued>,
    /// By priority, and then by turn.
    running: BTreeMap<(i64, u64), Queued>,
    last_turn: u64,
}

impl Packer {
    pub fn new(max_calls: usize, max_tokens: usize) -> Self {
        Self { max_calls, max_tokens, waiting: BTreeMap::new(), running: BTreeMap::new(), last_turn: 0 }
    }

    pub fn add(&mut self, id: CallId, priority: i64, inputs: Vec<PoolingInput>) {
        self.waiting.insert((priority, id), Queued { id, inputs: inputs.into() });
    }

    /// Forgets the calls that have ended before all their inputs were computed.
    pub fn retain(&mut self, is_open: impl Fn(CallId) -> bool) {
        self.waiting.retain(|_, call| is_open(call.id));
        self.running.retain(|_, call| is_open(call.id));
    }

    /// An input cannot be split, so one beyond the step's size gets a step to itself.
    pub fn next_step(&mut self) -> Step {
        let mut step = Step::default();
        while self.running.len() < self.max_calls
            && let Some(((priority, id), call)) = self.waiting.pop_first()
        {
            step.admitted.push(id);
            self.give_next_turn(priority, call);
        }
        while let Some(first) = self.running.first_entry() {
            let num_tokens = step.num_tokens + first.get().inputs[0].tokens.len();
            if num_tokens > self.max_tokens && !step.inputs.is_empty() {
                break;
            }
            let ((priority, _), mut call) = first.remove_entry();
            step.num_tokens = num_tokens;
            step.inputs.extend(call.inputs.pop_front());
            step.owners.push(call.id);
            if !call.inputs.is_empty() {
                self.give_next_turn(priority, call);
            }
        }
        step
    }

    fn give_next_turn(&mut self, priority: i64, call: Queued) {
        self.last_turn += 1;
        self.running.insert((priority, self.last_turn), call);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(lengths: &[usize]) -> Vec<PoolingInput> {
        lengths.iter().map(|&len| PoolingInput { tokens: vec![0; len], second_text_start: None }).collect()
    }

    #[test]
    fn a_query_shares_the_next_step_with_a_large_call() {
        let mut packer = Packer::new(4, 10);
        packer.add(1, 0, inputs(&[3; 100]));
        assert_eq!(packer.next_step().owners, [1, 1, 1]);
        packer.add(2, 0, inputs(&[4]));
        let step = packer.next_step();
        assert_eq!((step.admitted, step.owners, step.num_tokens), (vec![2], vec![1, 2, 1], 10));
    }

    #[test]
    fn an_input_beyond_the_steps_size_runs_alone_and_is_not_passed_over() {
        let mut packer = Packer::new(4, 10);
        packer.add(1, 0, inputs(&[2, 2, 2]));
        packer.add(2, 0, inputs(&[25]));
        assert_eq!([(); 4].map(|()| packer.next_step().owners), [vec![1], vec![2], vec![1, 1], vec![]]);
    }

    #[test]
    fn calls_beyond_the_limit_wait_and_the_most_urgent_go_first() {
        let mut packer = Packer::new(2, 100);
        for (id, priority) in [(1, 0), (2, 0), (3, -1), (4, 0)] {
            packer.add(id, priority, inputs(&[1, 1]));
        }
        packer.retain(|id| id != 2);
        assert_eq!([(); 2].map(|()| packer.next_step().owners), [vec![3, 3, 1, 1], vec![4, 4]]);
    }
}
