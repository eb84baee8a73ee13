//! What a resource's status says of the shared gateway that its spec names.

use super::state::ConditionState;

pub struct Membership {
    pub gateway: String,
    pub state: MembershipState,
    /// Whether the Service leads to a ready pod, which until it has joined may be one of its own.
    pub service_answers: bool,
}

pub enum MembershipState {
    NoSuchGateway,
    /// The Service has not moved yet.
    Joining,
    Joined(MemberNotes),
}

/// What the gateway's configuration means for one member.
#[derive(Default)]
pub struct MemberNotes {
    /// Of the first of its names that leads elsewhere.
    pub name_conflict: Option<String>,
    /// No name at all leads to it.
    pub is_unreachable: bool,
    /// Its engines need a key, and are sent the caller's.
    pub is_sent_callers_key: bool,
}

impl Membership {
    /// The condition `Joined`.
    pub fn joined(&self) -> ConditionState {
        let gateway = &self.gateway;
        match &self.state {
            MembershipState::NoSuchGateway => {
                let message =
                    format!("this namespace has no InferenceGateway {gateway}: create it, or correct gateway.name");
                ConditionState::new(false, "GatewayNotFound", message)
            }
            MembershipState::Joining => {
                let message =
                    format!("gateway {gateway} is not ready for it yet: see `kubectl describe igw {gateway}`");
                ConditionState::new(false, "Joining", message)
            }
            MembershipState::Joined(MemberNotes { name_conflict: Some(conflict), .. }) => ConditionState::new(
                false,
                "NameConflict",
                format!("{conflict}. This resource's own Service still answers"),
            ),
            MembershipState::Joined(MemberNotes { is_sent_callers_key: true, .. }) => {
                let message = format!(
                    "gateway {gateway} serves it, but only to callers whose key both the gateway and this resource accept: \
                     see the gateway's engineKeySecretRef"
                );
                ConditionState::new(true, "EnginesHaveOwnKeys", message)
            }
            MembershipState::Joined(_) => ConditionState::new(true, "Joined", format!("gateway {gateway} serves it")),
        }
    }

    /// Why the resource is not `Ready`, whatever its engines do.
    pub fn obstacle(&self) -> Option<ConditionState> {
        match self.state {
            _ if self.service_answers => None,
            MembershipState::Joined(_) => {
                Some(ConditionState::new(false, "NoReadyGateway", format!("no pod of gateway {} serves", self.gateway)))
            }
            _ => Some(self.joined()),
        }
    }

    /// Whether waiting will not help.
    pub fn is_stalled(&self) -> bool {
        matches!(
            self.state,
            MembershipState::NoSuchGateway | MembershipState::Joined(MemberNotes { is_unreachable: true, .. })
        )
    }

    pub fn is_under_way(&self) -> bool {
        self.is_stalled() || matches!(self.state, MembershipState::Joining)
    }
}
