//! Which model each engine should have, once it has its holder. Pure.
//!
//! | The engine | Gets |
//! |---|---|
//! | Spare, with a model that is still its resource's present one | Nothing: it keeps that |
//! | Spare, with any other | No model |
//! | Lent, and serves nothing of its holder's | The trial's template if that has no engine and may have this one, or else the present one |
//! | Lent, and serves, while its holder has a trial or a rollout that got no engine of its own | That template, one engine at a time |

use std::time::Duration;

use inflight_protocol::pool::{ModelId, Phase};

use super::{
    loans::{Loan, model_id},
    members::Members,
};
use crate::reconcile::borrowers::Borrower;

pub fn assign(loans: &mut [&mut Loan], members: &Members, now: Duration) {
    let borrowers = Vec::from_iter(members.iter().filter_map(|(name, it)| Some((name, it.borrower.as_ref()?))));
    let present = Vec::from_iter(borrowers.iter().map(|&(_, borrower)| (model_id(&borrower.current), borrower)));
    let borrower_with = |model| present.iter().find(|(id, _)| Some(*id) == model).map(|&(_, borrower)| borrower);
    let models_before = Vec::from_iter(loans.iter().map(|loan| loan.model));

    for loan in loans.iter_mut().filter(|loan| loan.holder.is_none() && borrower_with(loan.model).is_none()) {
        loan.set_model(None, now);
    }
    for (name, borrower) in borrowers {
        let held = loans.iter_mut().filter(|loan| loan.holder.as_ref() == Some(name));
        let mut engines = HeldEngines::new(held.map(|loan| &mut **loan).collect(), borrower);
        engines.load_missing(now);
        engines.replace_one(now);
    }

    for (loan, before) in loans.iter_mut().zip(models_before) {
        let is_still_draining = loan.status.is_some_and(|status| status.phase == Phase::Draining);
        if loan.model != before && !is_still_draining {
            // A reply can be resumed only on the template that began it, so its resource must go on wanting that.
            let is_taken = loan.model.map(|model| model.holder) != before.map(|model| model.holder);
            loan.hand_over = is_taken && borrower_with(before).is_some_and(|it| it.replicas > 0 && it.trial.is_none());
        }
    }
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
                loan.is_serving() && loan.model.is_some_and(|model| model.holder == self.current.holder);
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
