//! Makes the pods' labels and the engines' models what the loans say.
//!
//! Either may come first, or fail. An engine answers only the gateway of the resource whose model it has, so a label that
//! is early or late costs only time.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use axum::http::{Request, header};
use futures::future::{join, join_all};
use inflight_crds::DEPLOYMENT_LABEL;
use inflight_protocol::pool::{Assignment, EngineErrors, ModelId, ORDER_PATH, Order, Phase};
use inflight_serving::{Probe, model_id};
use kube::ResourceExt;
use serde_json::json;
use tracing::{debug, info};

use super::{
    loans::{Loan, Loans},
    members::Members,
};
use crate::{
    cluster::{PolledPod, address},
    reconcile::{borrowers::Borrower, pass::Pass, pod_metadata::set_holder, problem::Problem},
};

/// The pods' cache and their readings lag behind a write by less than this.
const REPEAT_AFTER: Duration = Duration::from_millis(750);
const FETCH_ERRORS_READ_EVERY: Duration = Duration::from_secs(5);

pub struct OrderSender {
    /// Known to this process alone. Engines get its hash in the pool's file, so a new leader brings a new one.
    key: String,
    /// These two are by the pod's name.
    orders: HashMap<String, Sent<OrderSummary>>,
    labels: HashMap<String, Sent<Option<String>>>,
    /// By the name of each pod whose `/load` says that something has failed.
    pub reports: HashMap<String, EngineErrors>,
    reports_due: Duration,
}

struct Sent<T> {
    what: T,
    at: Duration,
}

/// The model, and the version of its adapters.
type OrderSummary = Option<(ModelId, u32)>;

impl Default for OrderSender {
    fn default() -> Self {
        Self {
            key: format!("{:032x}", rand::random::<u128>()),
            orders: HashMap::new(),
            labels: HashMap::new(),
            reports: HashMap::new(),
            reports_due: Duration::ZERO,
        }
    }
}

impl OrderSender {
    pub fn key_hash(&self) -> String {
        blake3::hash(self.key.as_bytes()).to_hex().to_string()
    }

    pub async fn read_reports(&mut self, pass: &Pass<'_>) {
        let is_due = pass.now >= self.reports_due;
        if is_due {
            self.reports_due = pass.now + FETCH_ERRORS_READ_EVERY;
        }
        let mut before = std::mem::take(&mut self.reports);
        for polled in &pass.pod_set.engines {
            let (Some(status), Some(address)) = (polled.load().and_then(|load| load.pool), address(&polled.pod)) else {
                continue;
            };
            let has_failed = status.phase == Phase::Failed;
            if !has_failed && status.not_fetched == 0 {
                continue;
            }
            let name = polled.pod.name_any();
            let mut report = before.remove(&name);
            if has_failed || is_due || report.is_none() {
                report = self.read_report(address).await;
            }
            if let Some(report) = report {
                self.reports.insert(name, report);
            }
        }
    }

    async fn read_report(&self, address: SocketAddr) -> Option<EngineErrors> {
        let head = Request::get(ORDER_PATH).header(header::AUTHORIZATION, format!("Bearer {}", self.key));
        serde_json::from_slice(&Probe::new(address).send(head, Vec::new()).await.ok()?).ok()
    }

    pub async fn carry_out(&mut self, pass: &Pass<'_>, loans: &Loans, members: &Members) -> Result<(), Problem> {
        self.orders.retain(|name, _| loans.0.contains_key(name));
        self.labels.retain(|name, _| loans.0.contains_key(name));
        let mut orders = Vec::new();
        let mut labels = Vec::new();
        for polled in &pass.pod_set.engines {
            let name = polled.pod.name_any();
            let Some(loan) = loans.0.get(&name) else { continue };
            let has_label = polled.pod.labels().get(DEPLOYMENT_LABEL) == loan.holder.as_ref();
            if record_if_due(&mut self.labels, &name, loan.holder.clone(), has_label, pass.now) {
                info!(pool = %pass.parent, pod = name, holder = loan.holder.as_deref().unwrap_or("none"), "lending");
                labels.push(set_holder(pass, name.clone(), loan.holder.as_deref()));
            }
            if let (Some(order), Some(address)) =
                (self.due_order(polled, loan, members, pass.now), address(&polled.pod))
            {
                orders.push(send(self.key.clone(), address, order));
            }
        }
        let (_, labelled) = join(join_all(orders), join_all(labels)).await;
        labelled.into_iter().collect()
    }

    fn due_order(&mut self, polled: &PolledPod, loan: &Loan, members: &Members, now: Duration) -> Option<Order> {
        let status = loan.status?;
        let assignment = match loan.model {
            // There is none for a member that only keeps what it has.
            Some(model) => Some(assignment_of(model, members)?),
            None => None,
        };
        let adapters_version = assignment.map(|assignment| assignment.adapters.version);
        let has_adapters = polled.load()?.adapter_list_version.is_none_or(|version| Some(version) == adapters_version);
        let is_in_effect = status.model == loan.model && has_adapters;
        let summary = loan.model.zip(adapters_version);
        record_if_due(&mut self.orders, &polled.pod.name_any(), summary, is_in_effect, now)
            .then(|| Order { assignment: assignment.cloned(), hand_over: loan.hand_over })
    }
}

/// What looks in effect must still be sent if something else was sent since, which may not show yet.
fn record_if_due<T: PartialEq>(
    sent: &mut HashMap<String, Sent<T>>,
    pod: &str,
    what: T,
    is_in_effect: bool,
    now: Duration,
) -> bool {
    let is_due = match sent.get(pod) {
        Some(last) if last.what != what => true,
        Some(last) => !is_in_effect && now - last.at >= REPEAT_AFTER,
        None => !is_in_effect,
    };
    if is_due {
        sent.insert(pod.to_owned(), Sent { what, at: now });
    }
    is_due
}

fn assignment_of(model: ModelId, members: &Members) -> Option<&Assignment> {
    let borrowers = members.values().filter_map(|member| member.borrower.as_ref());
    let mut assignments = borrowers.flat_map(Borrower::assignments);
    assignments.find(|assignment| assignment.template == model.template && model_id(assignment) == model)
}

/// A failure shows in the engine's next reading, and the order is then sent again.
async fn send(key: String, address: SocketAddr, order: Order) {
    let head = Request::put(ORDER_PATH)
        .header(header::AUTHORIZATION, format!("Bearer {key}"))
        .header(header::CONTENT_TYPE, "application/json");
    if let Err(error) = Probe::new(address).send(head, json!(order).to_string().into()).await {
        debug!("the engine at {address} has not taken its order: it {error}");
    }
}
