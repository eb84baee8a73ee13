use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::json;

use super::*;
use crate::snapshot::examples::{condition, load_with_latencies, resource};
use crate::snapshot::{Pool, Snapshot};
use crate::top::history::History;

/// After three refreshes, in which `chat` has had 2, 4 and 8 requests. `broken` is stalled.
fn screen() -> Screen {
    let mut screen = Screen::new(&Scope::Namespace, "nothing".into());
    let mut history = History::default();
    for (requests, slow) in [(2, 0), (4, 0), (8, 20)] {
        let serving = json!({"summary": "Serving", "readyReplicas": 1, "desiredReplicas": 2});
        let chat = resource(json!({"pool": {"name": "gpus"}}), serving, &[load_with_latencies(requests, 0, slow)]);
        let stalled = condition("Stalled", "True", "Crashed", "it said \x1b[2Jboo");
        let mut broken = resource(json!({}), json!({"summary": "Crashed", "conditions": [stalled]}), &[]);
        broken.resource.name = "broken".into();
        let share = json!({"name": "chat", "priority": 0, "holds": 1, "wants": 2, "needs": 2});
        let status =
            serde_json::from_value(json!({"readyReplicas": 1, "desiredReplicas": 1, "resources": [share]})).unwrap();
        let pools = vec![Pool { name: "gpus".into(), namespace: "default".into(), status }];
        let snapshot = Snapshot { resources: vec![chat, broken], pools };
        history.record(&snapshot);
        screen.set_report(Report::new(&snapshot, &history));
    }
    screen
}

/// Each line's words, with one space between them.
fn lines(screen: &mut Screen, width: u16, height: u16) -> Vec<String> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    let rows = terminal.backend().buffer().content.chunks(width.max(1).into());
    let words = |row: &[ratatui::buffer::Cell]| row.iter().map(|cell| cell.symbol()).collect::<String>();
    rows.map(|row| words(row).split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn the_list_fits_80_columns_with_its_charts_and_says_who_holds_a_pools_engines() {
    let expected = [
        "NAME STATUS READY RUN WAIT TOTAL TTFT ITL",
        "chat Serving 1/2 8 0 8 ▂▄█ 1.9 s █ 1.9 s █",
        "broken Crashed 0/0 0 0 0 - -",
        "",
        "Pool gpus, 1/1 engines ready: chat holds 1 and wants 2, 0 spare",
        "↑↓ select enter pods q quit Latencies are p95 of the last minute",
    ];
    assert_eq!(lines(&mut screen(), 80, 6), expected);
}

#[test]
fn a_resource_opens_into_its_pods_or_the_cause_of_its_trouble() {
    let mut screen = screen();
    screen.press(KeyCode::Enter);
    let shown = lines(&mut screen, 80, 24);
    assert_eq!(shown[0], "default/chat Serving 1/2 ready from pool gpus org/model");
    assert!(
        shown[2].contains("Requests 8: 8 run, 0 wait") && shown[10].starts_with("chat-0 Serving - 8 0 8"),
        "{shown:#?}"
    );

    for key in [KeyCode::Esc, KeyCode::Down, KeyCode::Enter] {
        screen.press(key);
    }
    assert_eq!(lines(&mut screen, 80, 24)[1], "it said �[2Jboo");
}

#[test]
fn a_failed_refresh_marks_the_figures_as_old_and_an_open_resource_that_is_deleted_closes() {
    let mut screen = screen();
    screen.press(KeyCode::Enter);
    screen.set_error("cannot reach the cluster".into());
    assert!(lines(&mut screen, 80, 24).contains(&"These figures are old: cannot reach the cluster".into()));
    screen.set_report(Report::default());
    assert_eq!(lines(&mut screen, 80, 24)[0], "nothing");
}

#[test]
fn it_is_drawn_in_a_terminal_of_any_size() {
    let mut screen = screen();
    for key in [KeyCode::Esc, KeyCode::Enter] {
        screen.press(key);
        for (width, height) in [(1, 1), (3, 40), (40, 2), (59, 9), (400, 100)] {
            assert_eq!(lines(&mut screen, width, height).len(), usize::from(height));
        }
    }
}
