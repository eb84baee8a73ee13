//! Makes kubelets pass a changed file on to running pods.
//!
//! A kubelet updates a mounted ConfigMap or Secret within a minute or so, and at once when the pod changes. So each pod
//! that is behind is annotated. That is repeated, since its kubelet may hear of the pod before the file.

use std::{collections::HashMap, time::Duration};

use super::{pass::Pass, pod_metadata};

/// Each wait is twice the last, so a pod that never catches up costs few writes.
const FIRST_WAIT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Reminders {
    /// Of the file that they are about.
    version: u32,
    /// By the name of each pod that is behind.
    by_pod: HashMap<String, Reminder>,
}

#[derive(Clone, Copy)]
struct Reminder {
    due: Duration,
    next_wait: Duration,
}

impl Reminders {
    /// `behind` names the pods that lack this version.
    pub async fn send(&mut self, pass: &Pass<'_>, annotation: &str, version: u32, behind: Vec<String>) {
        let due = self.take_due(version, behind, pass.now);
        pod_metadata::touch(pass, annotation, due).await;
    }

    fn take_due(&mut self, version: u32, behind: Vec<String>, now: Duration) -> Vec<String> {
        let mut before = std::mem::take(&mut self.by_pod);
        if self.version != version {
            self.version = version;
            before.clear();
        }
        let mut due = Vec::new();
        for name in behind {
            let mut reminder = before.remove(&name).unwrap_or(Reminder { due: now, next_wait: FIRST_WAIT });
            if reminder.due <= now {
                reminder = Reminder { due: now + reminder.next_wait, next_wait: 2 * reminder.next_wait };
                due.push(name.clone());
            }
            self.by_pod.insert(name, reminder);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_is_behind_is_reminded_less_and_less_often_and_at_once_of_a_new_version() {
        let mut reminders = Reminders::default();
        let mut is_due =
            |version, second| !reminders.take_due(version, vec!["pod".into()], Duration::from_secs(second)).is_empty();
        assert_eq!(Vec::from_iter((0..30).filter(|&second| is_due(7, second))), [0, 2, 5, 11, 23]);
        assert!(is_due(8, 30));
    }
}
