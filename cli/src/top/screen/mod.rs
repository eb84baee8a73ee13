//! What the live view draws: the list of resources, or one of them with its pods.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Constraint::{self, Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Cell, Paragraph, Row, Sparkline, Table, TableState, Wrap};

use super::report::{Figures, Report, ResourceRow, milliseconds, or_dash};
use crate::snapshot::Scope;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The width of a row without its first column and its charts.
const FIGURES_WIDTH: u16 = 58;
const MAX_CHART_WIDTH: u16 = 20;

pub struct Screen {
    report: Report,
    /// Of the last refresh. The report is then an earlier one's.
    error: Option<String>,
    with_namespace: bool,
    when_empty: String,
    selected: TableState,
    /// Whether the selected resource is shown alone, with its pods.
    is_open: bool,
    selected_pod: TableState,
}

impl Screen {
    pub fn new(scope: &Scope, when_empty: String) -> Self {
        Self {
            report: Report::default(),
            error: None,
            with_namespace: matches!(scope, Scope::AllNamespaces),
            when_empty,
            selected: TableState::new().with_selected(0),
            is_open: matches!(scope, Scope::Named(_)),
            selected_pod: TableState::new(),
        }
    }

    /// The selection stays with its resource when others come and go.
    pub fn set_report(&mut self, report: Report) {
        if let Some(old) = self.selected_resource() {
            let index = report.resources.iter().position(|new| new.name == old.name && new.namespace == old.namespace);
            self.is_open &= index.is_some();
            self.selected.select(index);
        }
        self.selected.select(self.selected.selected().or(Some(0)));
        self.report = report;
        self.error = None;
    }

    pub fn set_error(&mut self, error: String) {
        self.error = Some(error);
    }

    pub fn press(&mut self, key: KeyCode) {
        let selection = if self.is_open { &mut self.selected_pod } else { &mut self.selected };
        match key {
            KeyCode::Up | KeyCode::Char('k') => selection.select_previous(),
            KeyCode::Down | KeyCode::Char('j') => selection.select_next(),
            KeyCode::Enter | KeyCode::Right => self.is_open = self.selected_resource().is_some(),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.is_open = false,
            _ => {}
        }
    }

    fn selected_resource(&self) -> Option<&ResourceRow> {
        self.report.resources.get(self.selected.selected()?)
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let notice = match &self.error {
            Some(error) => Some(format!("These figures are old: {error}").red()),
            None => self.report.note().map(|note| format!("Note: {note}").yellow()),
        };
        let notice_height = if notice.is_some() { 2 } else { 0 };
        let [body, notice_area, help_area] =
            Layout::vertical([Fill(1), Length(notice_height), Length(1)]).areas(frame.area());
        frame.render_widget(Paragraph::new(notice.unwrap_or_default()).wrap(Wrap { trim: true }), notice_area);
        let keys = if self.is_open { "esc back" } else { "enter pods" };
        frame.render_widget(
            format!("↑↓ select   {keys}   q quit   Latencies are p95 of the last minute").dim(),
            help_area,
        );

        let open = self.selected.selected().filter(|_| self.is_open).and_then(|index| self.report.resources.get(index));
        match open {
            Some(resource) => draw_resource(frame, body, resource, &mut self.selected_pod),
            None if self.report.resources.is_empty() => frame.render_widget(self.when_empty.as_str(), body),
            None => self.draw_list(frame, body),
        }
    }

    fn draw_list(&mut self, frame: &mut Frame, area: Rect) {
        let name = |namespace: &str, name: &str| {
            if self.with_namespace { format!("{namespace}/{name}") } else { name.to_owned() }
        };
        let mut pool_lines = Vec::new();
        for pool in &self.report.pools {
            let title = format!("Pool {}, {} engines ready: ", name(&pool.namespace, &pool.name), pool.engines);
            pool_lines.push(Line::from(vec![title.bold(), pool.holders.as_str().into()]));
        }
        let pools_height: usize = pool_lines.iter().map(|line| line.width().div_ceil(area.width.max(1).into())).sum();
        let pools_height = pools_height.min(usize::from(area.height / 3)) as u16;
        let [table_area, pools_area] = Layout::vertical([Fill(1), Length(pools_height)]).areas(area);
        frame.render_widget(Paragraph::new(pool_lines).wrap(Wrap { trim: true }), pools_area);

        let mut rows = Vec::new();
        for resource in &self.report.resources {
            let name = name(&resource.namespace, &resource.name);
            rows.push(TableRow { name, state: status(resource), detail: resource.ready(), figures: &resource.figures });
        }
        frame.render_stateful_widget(
            table(["NAME", "STATUS", "READY"], rows, area.width),
            table_area,
            &mut self.selected,
        );
    }
}

fn status(resource: &ResourceRow) -> Span<'static> {
    let word = or_dash(resource.status.as_ref());
    if resource.cause.is_some() { word.yellow() } else { word.into() }
}

fn draw_resource(frame: &mut Frame, area: Rect, resource: &ResourceRow, selected_pod: &mut TableState) {
    let [requests, running, waiting] = resource.figures.load_cells();
    let pool = resource.pool.as_ref().map(|pool| format!(" from pool {pool}")).unwrap_or_default();
    let mut heading = vec![Line::from(vec![
        format!("{}/{}  ", resource.namespace, resource.name).bold(),
        status(resource),
        format!("  {} ready{pool}  {}", resource.ready(), or_dash(resource.model.as_ref())).into(),
    ])];
    heading.extend(resource.cause.as_ref().map(|cause| Line::from(cause.as_str().yellow())));
    let heading_height = if resource.cause.is_some() { 4 } else { 2 };
    let [heading_area, charts_area, pods_area] =
        Layout::vertical([Length(heading_height), Length(7), Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(heading).wrap(Wrap { trim: true }), heading_area);

    let figures = &resource.figures;
    let charts = [
        (format!("Requests {requests}: {running} run, {waiting} wait"), &figures.charts.requests),
        (format!("First token {}", milliseconds(figures.time_to_first_token_p95_ms)), &figures.charts.first_token),
        (format!("Between tokens {}", milliseconds(figures.inter_token_p95_ms)), &figures.charts.inter_token),
    ];
    for ((title, values), area) in
        charts.into_iter().zip(Layout::horizontal([Fill(4), Fill(3), Fill(3)]).areas::<3>(charts_area))
    {
        // A sparkline takes whole numbers, and a latency may be a fraction of a millisecond.
        let latest =
            latest(values, area.width.saturating_sub(2)).iter().map(|value| value.map(|it| (it * 1000.0) as u64));
        frame.render_widget(Sparkline::default().block(Block::bordered().title(title)).data(latest).cyan(), area);
    }

    let mut rows = Vec::new();
    for pod in &resource.pods {
        let detail = or_dash(pod.kv_cache_usage.map(|usage| format!("{:.0}%", usage * 100.0)));
        rows.push(TableRow { name: pod.name.clone(), state: pod.state.clone().into(), detail, figures: &pod.figures });
    }
    frame.render_stateful_widget(table(["POD", "STATE", "KV"], rows, area.width), pods_area, selected_pod);
}

/// Of a resource or of a pod.
struct TableRow<'a> {
    name: String,
    state: Span<'static>,
    detail: String,
    figures: &'a Figures,
}

/// The charts get the width that the figures leave.
fn table(titles: [&'static str; 3], rows: Vec<TableRow>, width: u16) -> Table<'static> {
    let name_width = rows.iter().map(|row| row.name.len()).fold(titles[0].len(), usize::max) as u16;
    let name_width = name_width.min(width.saturating_sub(FIGURES_WIDTH));
    let chart_width = (width.saturating_sub(name_width + FIGURES_WIDTH) / 3).min(MAX_CHART_WIDTH);
    let with_chart = |figure: String, values: &[Option<f64>]| {
        Cell::from(Line::from(vec![format!("{figure:>6} ").into(), small_chart(values, chart_width).cyan()]))
    };
    let mut cells = Vec::new();
    for TableRow { name, state, detail, figures } in rows {
        let [requests, running, waiting] = figures.load_cells();
        cells.push(Row::new([
            name.into(),
            state.into(),
            detail.into(),
            format!("{running:>4}").into(),
            format!("{waiting:>4}").into(),
            with_chart(requests, &figures.charts.requests),
            with_chart(milliseconds(figures.time_to_first_token_p95_ms), &figures.charts.first_token),
            with_chart(milliseconds(figures.inter_token_p95_ms), &figures.charts.inter_token),
        ]));
    }
    let header = Row::new([&titles[..], &[" RUN", "WAIT", " TOTAL", "  TTFT", "   ITL"]].concat()).bold();
    let widths = [name_width, 17, 5, 4, 4, 7 + chart_width, 7 + chart_width, 7 + chart_width];
    Table::new(cells, Constraint::from_lengths(widths)).header(header).row_highlight_style(Style::new().reversed())
}

fn latest(values: &[Option<f64>], width: u16) -> &[Option<f64>] {
    &values[values.len().saturating_sub(width.into())..]
}

/// One line high, and scaled to its highest value. A moment with no value, or with 0, is blank.
fn small_chart(values: &[Option<f64>], width: u16) -> String {
    let values = latest(values, width);
    let highest = values.iter().flatten().copied().fold(0.0, f64::max);
    let bar = |value: &Option<f64>| match value {
        Some(value) if *value > 0.0 => {
            BARS[((value / highest * BARS.len() as f64).ceil() as usize).clamp(1, BARS.len()) - 1]
        }
        _ => ' ',
    };
    values.iter().map(bar).collect()
}

#[cfg(test)]
mod tests;
