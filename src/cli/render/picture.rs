//! A cluster as a picture: boxes for a few servers, a line each for dozens, and runs of like
//! servers for more.

use super::columns;
use crate::Severity;
use crate::check::{DeviceSketch, ServerSketch};
use crate::cli::output::{BOLD, Palette, RED, YELLOW};
use crate::text::{brief, count, numbered};

const IN_BOXES: usize = 4;
const IN_LINES: usize = 64;
/// Of more runs than fit, these many at each end are shown, and as many of those with faults.
const AT_EACH_END: usize = 12;

pub(in crate::cli) fn legend(servers: &[ServerSketch]) -> String {
    format!(
        "{}✗ an error  ! a warning\n",
        if servers.len() <= IN_BOXES { "" } else { "■ a device  " }
    )
}

fn mark(fault: Option<Severity>) -> &'static str {
    match fault {
        Some(Severity::Error) => "✗",
        Some(Severity::Warning) => "!",
        None => "",
    }
}

fn ranks(servers: &[ServerSketch]) -> String {
    numbered(
        "rank",
        servers.iter().flat_map(|server| &server.devices).filter_map(|device| device.rank),
    )
}

pub(in crate::cli) fn picture(servers: &[ServerSketch], width: usize, palette: Palette) -> String {
    let plain = if servers.len() <= IN_BOXES {
        boxes(servers, width, palette)
    } else {
        lines(servers, width)
    };
    // Painted last, so that escapes do not count towards the widths.
    plain.replace('✗', &palette.paint(RED, '✗')).replace('!', &palette.paint(YELLOW, '!'))
}

fn boxes(servers: &[ServerSketch], width: usize, palette: Palette) -> String {
    let cell = |device: &DeviceSketch| {
        let number = |value: Option<u32>| value.map_or("?".to_owned(), |value| value.to_string());
        let name = format!("device {} {}", number(device.device_id), mark(device.fault))
            .trim_end()
            .to_owned();
        [
            name,
            format!("rank {}", number(device.rank)),
            device.device_ip.as_deref().map(brief).unwrap_or_default(),
        ]
    };
    let all = servers.iter().flat_map(|server| &server.devices);
    let inner = all.clone().flat_map(cell).map(|text| text.chars().count()).max().unwrap_or(0);
    let height = if all.clone().any(|device| device.device_ip.is_some()) { 3 } else { 2 };
    let across = 1 << (width.saturating_sub(3) / (inner + 3)).clamp(1, 8).ilog2();
    let mut text = String::new();
    for (index, server) in servers.iter().enumerate() {
        let pod = server
            .super_pod_id
            .as_deref()
            .map_or(String::new(), |pod| format!(", super pod {}", brief(pod)));
        let title =
            palette.paint(BOLD, format_args!("server {index}: {}", brief(&server.server_id)));
        text +=
            format!("{title}{pod}, {} {}", ranks(std::slice::from_ref(server)), mark(server.fault))
                .trim_end();
        text += "\n";
        for row in server.devices.chunks(across).take(16) {
            let edge = |[left, middle, right]: [&str; 3]| {
                format!("  {left}{}{right}\n", vec!["─".repeat(inner + 2); row.len()].join(middle))
            };
            let line = |line: usize| {
                format!(
                    "  │{}\n",
                    row.iter()
                        .map(|device| format!(" {:inner$} │", cell(device)[line]))
                        .collect::<String>()
                )
            };
            text.extend(
                [edge(["┌", "┬", "┐"])]
                    .into_iter()
                    .chain((0..height).map(line))
                    .chain([edge(["└", "┴", "┘"])]),
            );
        }
    }
    text
}

fn marks(server: &ServerSketch) -> impl Iterator<Item = Option<Severity>> {
    [server.fault].into_iter().chain(server.devices.iter().map(|device| device.fault))
}

fn are_alike(a: &ServerSketch, b: &ServerSketch) -> bool {
    let ids = |server: &ServerSketch| {
        server.devices.iter().map(|device| device.device_id).collect::<Vec<_>>()
    };
    a.super_pod_id == b.super_pod_id && ids(a) == ids(b) && marks(a).eq(marks(b))
}

fn lines(servers: &[ServerSketch], width: usize) -> String {
    let runs: Vec<&[ServerSketch]> =
        servers.chunk_by(|a, b| servers.len() > IN_LINES && are_alike(a, b)).collect();
    let has_pods = servers.iter().any(|server| server.super_pod_id.is_some());
    let header = ["super pod", "server", "server_id", "", "devices", "ranks", "first address"]
        .map(str::to_owned);
    let mut rows = vec![header.to_vec()];
    let (mut first, mut hidden, mut faulty) = (0, 0, 0);
    for (position, run) in runs.iter().enumerate() {
        let has_fault = marks(&run[0]).any(|fault| fault.is_some());
        faulty += usize::from(has_fault);
        let is_at_an_end = position < AT_EACH_END || position + AT_EACH_END >= runs.len();
        if runs.len() <= IN_LINES || is_at_an_end || (has_fault && faulty <= AT_EACH_END) {
            let gap = std::mem::take(&mut hidden);
            rows.extend(
                (gap > 0).then(|| vec![String::new(), "...".to_owned(), count(gap, "more server")]),
            );
            let is_new_pod =
                first == 0 || gap > 0 || servers[first - 1].super_pod_id != run[0].super_pod_id;
            rows.push(row(run, first, is_new_pod));
        } else {
            hidden += run.len();
        }
        first += run.len();
    }
    if !has_pods {
        rows.iter_mut().for_each(|row| drop(row.remove(0)));
    }
    // A wrapped row is no picture, so in a narrow terminal the columns that say least give way.
    for spare in ["first address", "devices", "server_id"] {
        let Some(column) = rows[0].iter().position(|title| title == spare) else { continue };
        if columns(&rows, "").lines().any(|line| line.chars().count() > width) {
            rows.iter_mut().for_each(|row| narrow(row, column, spare == "server_id"));
        }
    }
    columns(&rows, "")
}

/// Drops a cell, or with `keeps_start` only the end of its range.
fn narrow(row: &mut Vec<String>, column: usize, keeps_start: bool) {
    match row.get_mut(column) {
        Some(cell) if keeps_start => {
            *cell =
                cell.split_once(" to ").map_or(cell.clone(), |(start, _)| format!("{start} ..."))
        }
        Some(_) => drop(row.remove(column)),
        None => {}
    }
}

fn row(run: &[ServerSketch], first: usize, shows_pod: bool) -> Vec<String> {
    let server = &run[0];
    let (indices, names) = match run {
        [_, .., last] => (
            format!("{first}-{}", first + run.len() - 1),
            format!("{} to {}", brief(&server.server_id), brief(&last.server_id)),
        ),
        _ => (first.to_string(), brief(&server.server_id)),
    };
    let squares = server
        .devices
        .iter()
        .take(32)
        .map(|device| if device.fault.is_some() { mark(device.fault) } else { "■" });
    let times = if run.len() > 1 { format!(" × {}", run.len()) } else { String::new() };
    vec![
        server.super_pod_id.as_deref().filter(|_| shows_pod).map(brief).unwrap_or_default(),
        format!("{indices} {}", mark(server.fault)),
        names,
        squares.collect::<String>() + &times,
        crate::text::ranges(server.devices.iter().filter_map(|device| device.device_id)),
        crate::text::ranges(
            run.iter().flat_map(|server| &server.devices).filter_map(|device| device.rank),
        ),
        server
            .devices
            .iter()
            .find_map(|device| device.device_ip.as_deref())
            .map(brief)
            .unwrap_or_default(),
    ]
}
