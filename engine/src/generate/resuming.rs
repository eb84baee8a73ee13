//! Replies that can change engine: begins or resumes their journals, and stops one when its gateway asks.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use inflight_protocol::resuming::{Fingerprints, Opening};
use inflight_serving::ApiError;
use parking_lot::Mutex;

use super::Generator;
use super::journal::{Journal, JournalWriter, Start};
use super::prepare::PreparedRequest;
use crate::fingerprint;
use crate::runner::{HandOverSignal, Past, ResumeInput};

/// What the caller has asked for.
pub enum JournalMode {
    /// It is no gateway.
    Off,
    /// A new reply, with a journal.
    New,
    From(Box<Journal>),
}

impl JournalMode {
    pub fn read(journal: Option<&[u8]>) -> Result<Self, ApiError> {
        Ok(match journal {
            None => Self::Off,
            Some([]) => Self::New,
            Some(bytes) => Self::From(Box::new(Journal::read(bytes)?)),
        })
    }
}

/// The open replies that can be handed over, by their tickets.
#[derive(Clone, Default)]
pub struct Tickets(Arc<Mutex<HashMap<u128, HandOverSignal>>>);

impl Tickets {
    /// False if no open reply has this ticket.
    pub fn hand_over(&self, ticket: u128) -> bool {
        self.0.lock().get(&ticket).map(HandOverSignal::set).is_some()
    }

    /// The reply then stays with this engine.
    pub fn withdraw(&self, ticket: u128) {
        self.0.lock().remove(&ticket);
    }

    pub fn hand_over_all(&self) {
        for signal in self.0.lock().values() {
            signal.set();
        }
    }
}

/// What such a reply has beyond any other. Its ticket is valid until this is dropped.
pub struct ResumableReply {
    pub opening: Opening,
    pub journal: JournalWriter,
    pub hand_over: HandOverSignal,
    /// Of the past tokens, those that have not yet come back from the runner.
    pub(super) num_to_replay: usize,
    tickets: Tickets,
}

impl Drop for ResumableReply {
    fn drop(&mut self) {
        self.tickets.withdraw(self.opening.ticket);
    }
}

impl Generator {
    /// Returns the reply's part and the runner's. A request that is resumed gets its first engine's seed.
    pub(super) fn make_resumable(
        &self,
        prepared: &mut PreparedRequest,
        journal_mode: JournalMode,
    ) -> Result<Option<(ResumableReply, ResumeInput)>, ApiError> {
        let first_arrival = prepared.common.arrival_time;
        let fingerprints = Fingerprints {
            model: self.fingerprint,
            adapter: prepared.common.lora.as_ref().map(|lora| lora.fingerprint),
        };
        let (journal, past) = match journal_mode {
            JournalMode::Off => return Ok(None),
            JournalMode::New => {
                let start = Start {
                    fingerprints,
                    prompts: fingerprint::of_value(&prepared.prompts),
                    origin: prepared.origin.clone(),
                    seed: prepared.seed,
                    waited: prepared.common.call.waited,
                };
                (JournalWriter::begin(&start, first_arrival), Past::default())
            }
            JournalMode::From(journal) => {
                let start = &journal.start;
                if start.fingerprints != fingerprints || start.prompts != fingerprint::of_value(&prepared.prompts) {
                    return Err(written_differently());
                }
                prepared.seed = start.seed;
                (JournalWriter::resume(first_arrival), journal.into_past(first_arrival, self.model.info.vocab_size)?)
            }
        };

        let keep_alive_seconds = self.frontend.options.sse_keep_alive_interval;
        let prompt_tokens = prepared.prompt_tokens as u64;
        let reply = ResumableReply {
            opening: Opening { ticket: rand::random(), fingerprints, keep_alive_seconds, prompt_tokens },
            journal,
            hand_over: HandOverSignal::default(),
            num_to_replay: past.tokens.len(),
            tickets: self.tickets.clone(),
        };
        let hand_over = reply.hand_over.clone();
        self.tickets.0.lock().insert(reply.opening.ticket, hand_over.clone());
        Ok(Some((reply, ResumeInput { past, hand_over })))
    }
}

pub(super) fn written_differently() -> ApiError {
    ApiError::status(StatusCode::CONFLICT, "the reply cannot be resumed: this engine would have written it differently")
}
