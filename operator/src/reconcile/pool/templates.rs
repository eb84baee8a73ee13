//! Which model each engine should have, once it has its holder. Pure.
//!
//! | The engine | Gets |
//! |---|---|
//! | Spare, with a model that is still its resource's present one | Nothing: it keeps that |
//! | Spare, with any other | No model |
//! | Lent, and serves nothing of its holder's | The trial's template, if no engine has it and the resource can spare this one. Otherwise the current one |
//! | Lent, and serves, while its holder has a trial or a rollout that got no engine of its own | That template, one engine at a time |

use std::time::Duration;

use inflight_protocol::pool::ModelId;
use inflight_serving::model_id;

use super::{loans::Loan, members::Members};
use crate::reconcile::borrowers::Borrower;

pub fn assign(loans: &mut [&mut Loan], members: &Members, now: Duration) {
    // An engine of another release or with other flags may not be able to go on with a reply.
    let is_pool_updating = loans.iter().any(|loan| loan.pod_template != loans[0].pod_template);
    let models_before = Vec::from_iter(loans.iter().map(|loan| loan.model));
    for loan in loans.iter_mut().filter(|loan| loan.holder.is_none()) {
        if borrower_running(loan.model, members).is_none() {
            loan.set_model(None, now);
        }
    }
    for (name, member) in members {
        let Some(borrower) = &member.borrower else { continue };
        let held = loans.iter_mut().filter(|loan| loan.holder.as_ref() == Some(name));
        let mut engines = HeldEngines::new(held.map(|loan| &mut **loan).collect(), borrower);
        engines.load_missing(now);
        engines.replace_one(now);
    }
    for (index, &before) in models_before.iter().enumerate() {
        // While it drains, the replies are still those of an earlier model.
        if loans[index].model != before && !loans[index].is_draining() {
            loans[index].hand_over =
                before.is_some_and(|model| can_be_resumed(model, &models_before, members) && !is_pool_updating);
        }
    }
}

/// The one whose current template this is.
fn borrower_running(model: Option<ModelId>, members: &Members) -> Option<&Borrower> {
    let model = model?;
    let mut borrowers = members.values().filter_map(|member| member.borrower.as_ref());
    borrowers.find(|borrower| borrower.current.template == model.template && model_id(&borrower.current) == model)
}

/// A reply can go on only with the template that began it. So its resource must still want that one, and have no other.
fn can_be_resumed(model: ModelId, models_in_pool: &[Option<ModelId>], members: &Members) -> bool {
    let Some(borrower) = borrower_running(Some(model), members) else { return false };
    let has_other_template =
        models_in_pool.iter().flatten().any(|&other| other.key_hash == model.key_hash && other != model);
    borrower.replicas > 0 && borrower.trial.is_none() && !has_other_template
}

struct HeldEngines<'a> {
    loans: Vec<&'a mut Loan>,
    borrower: &'a Borrower,
    current: ModelId,
    trial: Option<ModelId>,
}

impl<'a> HeldEngines<'a> {
    fn new(loans: Vec<&'a mut Loan>, borrower: &'a Borrower) -> Self {
        Self { loans, borrower, current: model_id(&borrower.current), trial: borrower.trial.as_ref().map(model_id) }
    }

    fn count(&self, model: ModelId) -> usize {
        self.loans.iter().filter(|loan| loan.model == Some(model)).count()
    }

    fn trial_without_engine(&self) -> Option<ModelId> {
        self.trial.filter(|&trial| self.count(trial) == 0)
    }

    fn may_spare_one(&self) -> bool {
        self.loans.len() > 1 || self.borrower.may_leave_gap || self.borrower.replicas == 0
    }

    fn load_missing(&mut self, now: Duration) {
        for index in 0..self.loans.len() {
            let loan = &self.loans[index];
            let is_up_to_date = loan.model.is_some_and(|model| model == self.current || Some(model) == self.trial);
            let serves_holder =
                loan.is_serving() && loan.model.is_some_and(|model| model.key_hash == self.current.key_hash);
            if !is_up_to_date && !serves_holder {
                let model = self.trial_without_engine().filter(|_| self.may_spare_one()).unwrap_or(self.current);
                self.loans[index].set_model(Some(model), now);
            }
        }
    }

    fn replace_one(&mut self, now: Duration) {
        if !self.borrower.claim.may_load || !self.may_spare_one() || !self.loans.iter().all(|loan| loan.is_serving()) {
            return;
        }
        let model = match self.trial_without_engine() {
            Some(trial) => trial,
            None if self.trial.is_none() && self.count(self.current) < self.borrower.replicas => self.current,
            None => return,
        };
        let current = Some(self.current);
        let others = self.loans.iter_mut().filter(|loan| loan.model != Some(model));
        if let Some(loan) = others.min_by_key(|loan| (loan.model == current, loan.requests)) {
            loan.set_model(Some(model), now);
        }
    }
}
