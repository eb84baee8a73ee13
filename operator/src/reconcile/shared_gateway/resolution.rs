//! Makes a gateway's configuration of its spec and its members, and notes each mistake that it had to settle. Pure.
//!
//! A name goes to a route before a resource. Between resources it stays with the one that has it, or else goes to the
//! oldest. So no resource can take requests from another by being added or edited.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use inflight_crds::{InferenceGatewaySpec, Route, Team};
use inflight_protocol::shared_gateway::{BackendConfig, GatewayConfig, Target, TeamConfig};

use super::members::Member;
use crate::reconcile::{desired::version_of, status::MemberNotes};

/// Above the ports that service meshes use, and below those of outgoing connections. The chart's NetworkPolicy has it too.
const MEMBER_PORTS: Range<u16> = 24_000..30_000;

#[derive(Default)]
pub struct Resolution {
    pub config: GatewayConfig,
    /// Each is a reason for a condition, and its message.
    pub mistakes: Vec<(&'static str, String)>,
    /// By the member that lost a name.
    name_conflicts: BTreeMap<String, String>,
    /// Those that are in force, each with all its targets, even of weight 0.
    routes: BTreeMap<String, Vec<String>>,
    has_engine_key: bool,
}

impl Resolution {
    /// `members` come oldest first.
    pub fn new(spec: &InferenceGatewaySpec, members: Vec<Member>, previous: &GatewayConfig) -> Self {
        let mut resolution = Self { has_engine_key: spec.engine_key_secret_ref.is_some(), ..Self::default() };
        resolution.add_backends(&members, previous);
        for route in &spec.routes {
            resolution.add_route(route, &members);
        }
        resolution.add_members_names(&members, previous);
        for team in &spec.teams {
            resolution.add_team(team);
        }
        resolution.config.version = version_of(&resolution.config);
        resolution
    }

    /// One that an earlier leader made.
    pub fn stored(config: GatewayConfig) -> Self {
        Self { config, ..Self::default() }
    }

    pub fn notes_on(&self, member: &str) -> MemberNotes {
        let name_conflict = self.name_conflicts.get(member).cloned();
        let mut targets = self.config.models.values().flatten();
        MemberNotes {
            is_unreachable: name_conflict.is_some() && targets.all(|target| target.backend != member),
            name_conflict,
            is_sent_callers_key: self.members_sent_callers_key().any(|name| name == member),
        }
    }

    /// Those whose engines need a key, if the gateway has none to send them.
    pub fn members_sent_callers_key(&self) -> impl Iterator<Item = &String> {
        let with_keys = self.config.backends.iter().filter(|(_, backend)| backend.has_own_keys && !self.has_engine_key);
        with_keys.map(|(name, _)| name)
    }

    /// A member keeps its port.
    fn add_backends(&mut self, members: &[Member], previous: &GatewayConfig) {
        // Those of members that have just left too, since their Services may still lead there.
        let mut taken: HashSet<u16> = previous.backends.values().map(|backend| backend.port).collect();
        for Member { name, backend } in members {
            let kept = previous.backends.get(name).map(|earlier| earlier.port);
            let Some(port) = kept.or_else(|| free_port(name, &taken)) else { continue };
            taken.insert(port);
            self.config.backends.insert(name.clone(), BackendConfig { port, ..backend.clone() });
        }
    }

    /// A route that leads to no member is left out, and so takes its name from no resource.
    fn add_route(&mut self, route: &Route, members: &[Member]) {
        let mut targets = Vec::new();
        for to in &route.to {
            match members.iter().find(|member| member.name == to.name) {
                Some(_) if to.weight == 0 => {}
                Some(member) => {
                    let model = member.model_for_route(&route.model);
                    targets.push(Target { backend: to.name.clone(), model, weight: to.weight.unsigned_abs() });
                }
                None => {
                    let message = format!(
                        "route {:?} leads to {:?}, and no InferenceDeployment of that name has joined: \
                         set its gateway.name, or correct the route",
                        route.model, to.name
                    );
                    self.mistakes.push(("RouteTargetNotFound", message));
                }
            }
        }
        if !targets.is_empty() {
            self.routes.insert(route.model.clone(), route.to.iter().map(|to| to.name.clone()).collect());
            self.config.models.insert(route.model.clone(), targets);
        }
    }

    fn add_members_names(&mut self, members: &[Member], previous: &GatewayConfig) {
        let mut claims = BTreeMap::<&String, Vec<&String>>::new();
        for Member { name, backend } in members {
            for model in [&backend.served_name].into_iter().chain(&backend.aliases).chain(&backend.adapters) {
                claims.entry(model).or_default().push(name);
            }
        }
        for (model, claimants) in claims {
            if let Some(in_route) = self.routes.get(model).cloned() {
                for loser in claimants.into_iter().filter(|&claimant| !in_route.contains(claimant)) {
                    self.add_conflict(
                        loser,
                        format!("the name {model:?} is a route's, which does not lead to {loser}"),
                    );
                }
                continue;
            }
            // After a route is removed, its name goes to the side that had the most of it.
            let earlier_weight = |claimant: &String| {
                let mut targets = previous.models.get(model).into_iter().flatten();
                targets.find(|target| target.backend == *claimant).map(|target| target.weight)
            };
            // `max_by_key` returns the last of equals, so in reverse the oldest wins a tie.
            let Some(&winner) = claimants.iter().rev().max_by_key(|claimant| earlier_weight(claimant)) else {
                continue;
            };
            let target = Target { backend: winner.clone(), model: model.clone(), weight: 1 };
            self.config.models.insert(model.clone(), vec![target]);
            for loser in claimants.into_iter().filter(|&claimant| claimant != winner) {
                let message = format!(
                    "{winner} and {loser} both have the name {model:?}, and it leads to {winner}: \
                     rename one, or add a route of that name to both"
                );
                self.add_conflict(loser, message);
            }
        }
    }

    fn add_conflict(&mut self, loser: &str, message: String) {
        self.name_conflicts.entry(loser.to_owned()).or_insert(message.clone());
        self.mistakes.push(("NameConflict", message));
    }

    fn add_team(&mut self, team: &Team) {
        for model in team.models.iter().flatten().filter(|&model| !self.config.models.contains_key(model)) {
            let message =
                format!("team {} lists the model {model:?}, which is no served name, adapter or route", team.name);
            self.mistakes.push(("ModelNotFound", message));
        }
        let config = TeamConfig {
            share: team.share.unsigned_abs(),
            max_requests: team.max_requests.map(i32::unsigned_abs),
            models: team.models.clone(),
        };
        self.config.teams.insert(team.name.clone(), config);
    }
}

/// The search begins at a port that follows from the name, so a member gets the same again if the configuration is lost.
fn free_port(member: &str, taken: &HashSet<u16>) -> Option<u16> {
    let first_choice = version_of(member) as usize % MEMBER_PORTS.len();
    MEMBER_PORTS.cycle().skip(first_choice).take(MEMBER_PORTS.len()).find(|port| !taken.contains(port))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Each member is its name and its names for `model`, the served one first.
    fn resolve(spec: Value, members: &[(&str, &[&str])], previous: &Resolution) -> Resolution {
        let member = |&(name, models): &(&str, &[&str])| {
            let backend = json!({
                "port": 0, "served_name": models[0], "adapters": models[1..], "takes_empty_model": true,
                "max_queued": 1, "queue_timeout_seconds": 1, "hand_over_after_seconds": 1,
            });
            Member { name: name.into(), backend: from_value(backend).unwrap() }
        };
        Resolution::new(&from_value(spec).unwrap(), members.iter().map(member).collect(), &previous.config)
    }

    fn backends_of<'a>(resolution: &'a Resolution, model: &str) -> Vec<&'a str> {
        resolution.config.models.get(model).into_iter().flatten().map(|target| &*target.backend).collect()
    }

    fn reasons(resolution: &Resolution) -> Vec<&str> {
        resolution.mistakes.iter().map(|(reason, _)| *reason).collect()
    }

    fn route(to: Value) -> Value {
        json!({"routes": [{"model": "chat", "to": to}]})
    }

    #[test]
    fn a_name_stays_with_the_resource_that_has_it_and_otherwise_goes_to_the_oldest() {
        let none = Resolution::default();
        let both = [("old", &["chat", "sql"][..]), ("new", &["chat"])];
        let fresh = resolve(json!({}), &both, &none);
        assert_eq!((backends_of(&fresh, "chat"), reasons(&fresh)), (vec!["old"], vec!["NameConflict"]));
        assert!(fresh.notes_on("new").is_unreachable && fresh.notes_on("old").name_conflict.is_none());

        let later = resolve(json!({}), &both, &resolve(json!({}), &both[1..], &none));
        assert_eq!([backends_of(&later, "chat"), backends_of(&later, "sql")], [["new"], ["old"]]);
        assert!(later.notes_on("old").name_conflict.is_some() && !later.notes_on("old").is_unreachable);
    }

    #[test]
    fn the_sides_of_a_route_may_share_its_name_and_the_heavier_keeps_it() {
        let both = [("v1", &["chat"][..]), ("v2", &["chat"])];
        let split = resolve(route(json!([{"name": "v1"}, {"name": "v2", "weight": 9}])), &both, &Resolution::default());
        assert_eq!((backends_of(&split, "chat"), reasons(&split)), (vec!["v1", "v2"], vec![]));
        let moved = resolve(route(json!([{"name": "v1", "weight": 0}, {"name": "v2"}])), &both, &split);
        assert_eq!((backends_of(&moved, "chat"), reasons(&moved)), (vec!["v2"], vec![]));
        assert_eq!(backends_of(&resolve(json!({}), &both, &split), "chat"), ["v2"]);
    }

    #[test]
    fn a_route_to_nothing_harms_neither_its_other_side_nor_a_resource_of_its_name() {
        for to in [json!([{"name": "typo"}]), json!([{"name": "typo", "weight": 99}, {"name": "v1"}])] {
            let resolution = resolve(route(to), &[("v1", &["chat"])], &Resolution::default());
            assert_eq!(
                (backends_of(&resolution, "chat"), reasons(&resolution)),
                (vec!["v1"], vec!["RouteTargetNotFound"])
            );
        }
    }

    #[test]
    fn a_route_leads_to_a_sides_adapter_of_its_name_and_otherwise_to_its_base() {
        let members = [("v1", &["base"][..]), ("v2", &["other", "chat"])];
        let resolution = resolve(route(json!([{"name": "v1"}, {"name": "v2"}])), &members, &Resolution::default());
        assert_eq!(Vec::from_iter(resolution.config.models["chat"].iter().map(|target| &target.model)), ["", "chat"]);
    }

    #[test]
    fn members_have_ports_of_their_own_and_keep_them() {
        let names = Vec::from_iter((0..500).map(|index| format!("model-{index}")));
        let members = Vec::from_iter(names.iter().map(|name| (&**name, &["m"][..])));
        let ports = |resolution: &Resolution| {
            BTreeMap::from_iter(resolution.config.backends.iter().map(|(name, backend)| (name.clone(), backend.port)))
        };
        let half = resolve(json!({}), &members[250..], &Resolution::default());
        let all = ports(&resolve(json!({}), &members, &half));
        assert_eq!(all.values().collect::<HashSet<_>>().len(), 500);
        assert!(ports(&half).iter().all(|(name, port)| all[name] == *port));
    }
}
