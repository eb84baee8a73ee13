//! From the runner's vectors to what the request asked for.

use crate::runner::pooling::Pooled;
use crate::stats::FinishedRequestStats;

#[derive(Clone, Copy)]
pub(super) enum Finishing {
    /// They are cut first, so that a shorter one has unit length too.
    Embeddings {
        dimensions: usize,
        normalizes: bool,
    },
    /// The queries' embeddings come first, and then the documents'.
    Cosines {
        num_queries: usize,
        dimensions: usize,
    },
    Scores {
        has_sigmoid: bool,
    },
}

pub struct PoolingReply {
    pub(super) pooled: Pooled,
    pub(super) finishing: Finishing,
}

impl PoolingReply {
    pub fn stats(&self) -> &FinishedRequestStats {
        &self.pooled.stats
    }

    /// How many the runner made, which tells how long they take to write.
    pub fn num_numbers(&self) -> usize {
        self.pooled.outputs.iter().map(Vec::len).sum()
    }

    /// An embedding for each input, or a list of one score for each document.
    pub fn into_results(self) -> Vec<Vec<f32>> {
        let mut outputs = self.pooled.outputs;
        match self.finishing {
            Finishing::Embeddings { dimensions, normalizes } => shorten(&mut outputs, dimensions, normalizes),
            Finishing::Cosines { num_queries, dimensions } => {
                shorten(&mut outputs, dimensions, true);
                let (queries, documents) = outputs.split_at(num_queries);
                return documents
                    .iter()
                    .zip(queries.iter().cycle())
                    .map(|(one, other)| vec![dot(one, other) as f32])
                    .collect();
            }
            Finishing::Scores { has_sigmoid: true } => {
                for score in outputs.iter_mut().flatten() {
                    *score = 1.0 / (1.0 + (-*score).exp());
                }
            }
            Finishing::Scores { has_sigmoid: false } => {}
        }
        outputs
    }
}

fn shorten(embeddings: &mut [Vec<f32>], dimensions: usize, normalizes: bool) {
    for embedding in embeddings {
        embedding.truncate(dimensions);
        if normalizes {
            // As in torch, a vector of zeros stays so.
            let length = dot(embedding, embedding).sqrt().max(1e-12);
            for number in embedding {
                *number = (f64::from(*number) / length) as f32;
            }
        }
    }
}

fn dot(one: &[f32], other: &[f32]) -> f64 {
    one.iter().zip(other).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
