//! What `top` shows, with all text made safe. These structs are also its JSON, whose fields are public.

use std::time::Duration;

use serde::Serialize;

use super::history::{History, Point};
use crate::snapshot::{Counts, LatencySamples, Pool, ResourceLoad, Snapshot};
use crate::text::{self, one_line};

const FIGURE_COLUMNS: [&str; 5] = ["REQUESTS", "RUNNING", "WAITING", "TTFT-P95", "ITL-P95"];

#[derive(Default)]
pub struct Report {
    pub resources: Vec<ResourceRow>,
    pub pools: Vec<PoolRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRow {
    pub name: String,
    pub namespace: String,
    pub model: Option<String>,
    pub status: Option<String>,
    /// Why it is stalled, or not ready.
    pub cause: Option<String>,
    pub ready_replicas: i32,
    pub desired_replicas: i32,
    pub pool: Option<String>,
    /// Whether `requests` is from the pods themselves, and not from the status.
    pub live: bool,
    #[serde(skip)]
    why_not_live: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    pub pods: Vec<PodRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRow {
    pub name: String,
    pub node: Option<String>,
    pub state: String,
    pub kv_cache_usage: Option<f64>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    requests: Option<i64>,
    running: Option<i64>,
    waiting: Option<i64>,
    pub time_to_first_token_p95_ms: Option<f64>,
    pub inter_token_p95_ms: Option<f64>,
    #[serde(skip)]
    pub charts: Charts,
}

/// Each has a value for every refresh, oldest first.
#[derive(Default)]
pub struct Charts {
    pub requests: Vec<Option<f64>>,
    pub first_token: Vec<Option<f64>>,
    pub inter_token: Vec<Option<f64>>,
}

pub struct PoolRow {
    pub name: String,
    pub namespace: String,
    pub engines: String,
    /// Who holds what, in words.
    pub holders: String,
}

impl Report {
    pub fn new(snapshot: &Snapshot, history: &History) -> Self {
        Self {
            resources: snapshot.resources.iter().map(|resource| ResourceRow::new(resource, history)).collect(),
            pools: snapshot.pools.iter().map(PoolRow::new).collect(),
        }
    }

    pub fn note(&self) -> Option<String> {
        let mut causes = self.resources.iter().filter_map(|row| Some((&row.name, row.why_not_live.as_ref()?)));
        let (name, cause) = causes.next()?;
        let whose = match causes.count() {
            0 => format!("the count of {name} is"),
            others => format!("the counts of {} resources are", others + 1),
        };
        Some(format!("{whose} from the status, and up to 5 s old: {cause}"))
    }

    /// With its header. No cell is empty or has a space, so that `awk` can take it apart.
    pub fn table(&self, with_namespace: bool) -> Vec<Vec<String>> {
        let header = [&["NAMESPACE", "NAME", "STATUS", "READY"][..], &FIGURE_COLUMNS, &["POOL", "MODEL"]];
        let mut rows = vec![header.concat().into_iter().map(str::to_owned).collect::<Vec<_>>()];
        for row in &self.resources {
            let mut cells = vec![row.namespace.clone(), row.name.clone(), or_dash(row.status.as_ref()), row.ready()];
            cells.extend(row.figures.table_cells());
            cells.extend([or_dash(row.pool.as_ref()), or_dash(row.model.as_ref())]);
            rows.push(cells);
        }
        if !with_namespace {
            for row in &mut rows {
                row.remove(0);
            }
        }
        rows
    }
}

impl ResourceRow {
    fn new(of: &ResourceLoad, history: &History) -> Self {
        let ResourceLoad { resource, readings } = of;
        let spec = resource.spec.as_ref();
        let trouble = resource.if_true("Stalled").or(resource.if_false("Ready"));
        let mut pods = Vec::new();
        for engine in &readings.engines {
            let counts = engine.load.as_ref().map(Counts::of_engine).unwrap_or_default();
            pods.push(PodRow {
                name: one_line(&engine.name),
                node: engine.node.as_deref().map(one_line),
                state: one_line(&engine.state),
                kv_cache_usage: engine.load.and_then(|load| load.kv_cache_usage),
                figures: Figures::new(counts, history.points(of, Some(&engine.name))),
            });
        }
        Self {
            name: one_line(&resource.name),
            namespace: one_line(&resource.namespace),
            model: spec.map(|spec| one_line(&spec.model.name)),
            status: resource.status.summary.as_deref().map(one_line),
            cause: trouble.map(|condition| one_line(&condition.message)),
            ready_replicas: resource.status.ready_replicas,
            desired_replicas: resource.status.desired_replicas,
            pool: spec.and_then(|spec| spec.pool.as_ref()).map(|pool| one_line(&pool.name)),
            live: readings.problem.is_none(),
            why_not_live: readings.problem.as_deref().map(one_line),
            figures: Figures::new(of.counts(), history.points(of, None)),
            pods,
        }
    }

    pub fn ready(&self) -> String {
        format!("{}/{}", self.ready_replicas, self.desired_replicas)
    }
}

impl Figures {
    fn new<'a>(Counts { requests, running, waiting }: Counts, points: impl Iterator<Item = &'a Point>) -> Self {
        let in_ms = |p95: Option<Duration>| p95.map(|p95| p95.as_micros() as f64 / 1000.0);
        let mut charts = Charts::default();
        let mut all = LatencySamples::default();
        for point in points {
            charts.requests.push(point.requests.map(|requests| requests as f64));
            charts.first_token.push(in_ms(point.latencies.first_token.p95()));
            charts.inter_token.push(in_ms(point.latencies.inter_token.p95()));
            all.merge(&point.latencies);
        }
        Self {
            requests,
            running,
            waiting,
            time_to_first_token_p95_ms: in_ms(all.first_token.p95()),
            inter_token_p95_ms: in_ms(all.inter_token.p95()),
            charts,
        }
    }

    /// Under [`FIGURE_COLUMNS`].
    fn table_cells(&self) -> Vec<String> {
        let latencies = [self.time_to_first_token_p95_ms, self.inter_token_p95_ms];
        [&self.load_cells()[..], &latencies.map(|latency| milliseconds(latency).replace(' ', ""))].concat()
    }

    /// The requests, and those of them that run and that wait.
    pub fn load_cells(&self) -> [String; 3] {
        [self.requests, self.running, self.waiting].map(or_dash)
    }
}

impl PoolRow {
    fn new(pool: &Pool) -> Self {
        let mut holders = Vec::new();
        for share in &pool.status.resources {
            match (share.holds, share.wants) {
                (0, 0) => {}
                (holds, wants) if wants > holds => {
                    holders.push(format!("{} holds {holds} and wants {wants}", share.name))
                }
                (holds, _) => holders.push(format!("{} holds {holds}", share.name)),
            }
        }
        holders.push(format!("{} spare", pool.status.spare_replicas));
        Self {
            name: one_line(&pool.name),
            namespace: one_line(&pool.namespace),
            engines: format!("{}/{}", pool.status.ready_replicas, pool.status.desired_replicas),
            holders: one_line(&holders.join(", ")),
        }
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn milliseconds(value: Option<f64>) -> String {
    or_dash(value.map(|value| text::duration(Duration::from_secs_f64(value / 1000.0))))
}

#[cfg(test)]
mod tests {
    use inflight_protocol::Load;
    use serde_json::{Value, json};

    use super::*;
    use crate::snapshot::examples::{load_with_latencies, resource};

    fn json_of(resource: ResourceLoad) -> Value {
        let snapshot = Snapshot { resources: vec![resource], ..Snapshot::default() };
        json!(Report::new(&snapshot, &History::since_pods_started(&snapshot)).resources[0])
    }

    #[test]
    fn the_json_adds_what_the_gateway_holds_to_the_engines_and_leaves_out_a_pod_that_is_leaving() {
        let loads = [load_with_latencies(3, 10, 10), json!({"requests": 6, "running": 4}), json!({"requests": 50})];
        let mut chat =
            resource(json!({}), json!({"summary": "Serving", "readyReplicas": 2, "desiredReplicas": 3}), &loads);
        // Two of those that it held have reached the engines since.
        chat.readings.gateways.push(Load { queued: 7, on_engines: Some(7), ..Load::default() });
        chat.readings.engines[2].is_leaving = true;
        let mut row = json_of(chat);
        let first_pod = row["pods"].take()[0].take();
        let expected = json!({
            "name": "chat", "namespace": "default", "model": "org/model", "status": "Serving", "cause": null,
            "readyReplicas": 2, "desiredReplicas": 3, "pool": null, "live": true,
            "requests": 14, "running": 7, "waiting": 7, "timeToFirstTokenP95Ms": 1900.0, "interTokenP95Ms": 1900.0, "pods": null,
        });
        assert_eq!(row, expected);
        assert_eq!([&first_pod["name"], &first_pod["requests"]], [&json!("chat-0"), &json!(3)]);
    }

    #[test]
    fn a_count_that_is_not_known_is_never_zero() {
        let of_vllm = json_of(resource(json!({}), json!({}), &[json!({"server_load": 9})]));
        assert_eq!([&of_vllm["requests"], &of_vllm["running"]], [&json!(9), &Value::Null]);
        assert_eq!(json_of(resource(json!({}), json!({"desiredReplicas": 1}), &[]))["requests"], Value::Null);

        for (status, requests) in [(json!({"requests": 12}), json!(12)), (json!({}), Value::Null)] {
            let mut silent = resource(json!({}), status, &[json!({"requests": 1})]);
            silent.readings.problem = Some("pod chat-1 did not answer on /load".into());
            let row = json_of(silent);
            assert_eq!([&row["requests"], &row["live"]], [&requests, &json!(false)]);
        }
    }
}
