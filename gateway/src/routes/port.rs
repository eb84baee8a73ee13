//! One of the ports on which clients connect.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::{
    Gateway,
    backend::{Backend, OpenCalls},
    call::OpenCounts,
    gateway::Role,
    shared::Member,
};

pub struct Port {
    pub gateway: Arc<Gateway>,
    /// `None` on a shared gateway's main port, where a request's `model` chooses.
    pub backend: Option<Arc<Backend>>,
    /// The calls that came in here.
    pub open_calls: Arc<OpenCalls>,
    has_left: CancellationToken,
}

impl Port {
    pub fn main(gateway: &Arc<Gateway>) -> Self {
        let backend = match &gateway.role {
            Role::Own(backend) => Some(backend.clone()),
            Role::Shared(_) => None,
        };
        Self::new(gateway, backend, CancellationToken::new())
    }

    pub fn of_member(gateway: &Arc<Gateway>, member: &Member) -> Self {
        Self::new(gateway, Some(member.backend.clone()), member.has_left.clone())
    }

    fn new(gateway: &Arc<Gateway>, backend: Option<Arc<Backend>>, has_left: CancellationToken) -> Self {
        Self { gateway: gateway.clone(), backend, open_calls: Arc::new(OpenCalls::new()), has_left }
    }

    /// Whether clients should make their next connection elsewhere.
    pub fn is_draining(&self) -> bool {
        self.gateway.is_draining() || self.has_left.is_cancelled()
    }

    /// Neither the port nor the gateway closes while these last.
    pub fn count_call(&self) -> OpenCounts {
        let mut open = OpenCounts::default();
        open.add(self.open_calls.enter());
        open.add(self.gateway.open_calls.enter());
        open
    }
}
