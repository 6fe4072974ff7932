//! A cluster as a picture: boxes for a few servers, a line each for dozens, and one line for
//! each run of similar servers if there are more.

use unicode_width::UnicodeWidthStr;

use super::{columns, padded};
use crate::Severity;
use crate::check::{DeviceSketch, ServerSketch};
use crate::cli::output::{BOLD, Palette, RED, YELLOW};
use crate::text::{brief, count, numbered, ranges};

const MAX_IN_BOXES: usize = 4;
const MAX_IN_LINES: usize = 64;
/// If not all runs fit, this many are shown at each end, and this many of the runs with faults.
const AT_EACH_END: usize = 12;

pub(in crate::cli) fn legend(servers: &[ServerSketch]) -> String {
    let device = if servers.len() <= MAX_IN_BOXES { "" } else { "■ a device  " };
    format!("{device}✗ an error  ! a warning\n")
}

fn mark(fault: Option<Severity>) -> &'static str {
    match fault {
        Some(Severity::Error) => "✗",
        Some(Severity::Warning) => "!",
        None => "",
    }
}

fn ranks(servers: &[ServerSketch]) -> impl Iterator<Item = u32> {
    servers.iter().flat_map(|server| &server.devices).filter_map(|device| device.rank)
}

pub(in crate::cli) fn picture(servers: &[ServerSketch], width: usize, palette: Palette) -> String {
    let plain = if servers.len() <= MAX_IN_BOXES {
        boxes(servers, width, palette)
    } else {
        lines(servers, width)
    };
    // The marks are painted last, so that colour codes do not count towards the widths.
    plain.replace('✗', &palette.paint(RED, '✗')).replace('!', &palette.paint(YELLOW, '!'))
}

/// The three lines of a device's box.
fn box_lines(device: &DeviceSketch) -> [String; 3] {
    let number = |value: Option<u32>| value.map_or("?".to_owned(), |value| value.to_string());
    let name = format!("device {} {}", number(device.device_id), mark(device.fault));
    let address = device.device_ip.as_deref().map(brief).unwrap_or_default();
    [name.trim_end().to_owned(), format!("rank {}", number(device.rank)), address]
}

fn boxes(servers: &[ServerSketch], width: usize, palette: Palette) -> String {
    let all = servers.iter().flat_map(|server| &server.devices);
    let inner = all.clone().flat_map(box_lines).map(|text| text.width()).max().unwrap_or(0);
    let height = if all.clone().any(|device| device.device_ip.is_some()) { 3 } else { 2 };
    let across = 1 << (width.saturating_sub(3) / (inner + 3)).clamp(1, 8).ilog2();
    let mut text = String::new();
    for (index, server) in servers.iter().enumerate() {
        let pod = server.super_pod_id.as_deref();
        let pod = pod.map_or(String::new(), |pod| format!(", super pod {}", brief(pod)));
        let title =
            palette.paint(BOLD, format_args!("server {index}: {}", brief(&server.server_id)));
        let ranks = numbered("rank", ranks(std::slice::from_ref(server)));
        text += format!("{title}{pod}, {ranks} {}", mark(server.fault)).trim_end();
        text += "\n";
        for row in server.devices.chunks(across).take(16) {
            let edges = vec!["─".repeat(inner + 2); row.len()];
            text += &format!("  ┌{}┐\n", edges.join("┬"));
            for line in 0..height {
                let cells = row.iter().map(|device| padded(&box_lines(device)[line], inner));
                text += &format!("  │ {} │\n", cells.collect::<Vec<_>>().join(" │ "));
            }
            text += &format!("  └{}┘\n", edges.join("┴"));
        }
    }
    text
}

fn marks(server: &ServerSketch) -> impl Iterator<Item = Option<Severity>> {
    [server.fault].into_iter().chain(server.devices.iter().map(|device| device.fault))
}

fn are_alike(a: &ServerSketch, b: &ServerSketch) -> bool {
    let [ids_a, ids_b] = [a, b].map(|server| server.devices.iter().map(|device| device.device_id));
    a.super_pod_id == b.super_pod_id && ids_a.eq(ids_b) && marks(a).eq(marks(b))
}

fn lines(servers: &[ServerSketch], width: usize) -> String {
    let runs: Vec<&[ServerSketch]> =
        servers.chunk_by(|a, b| servers.len() > MAX_IN_LINES && are_alike(a, b)).collect();
    let has_pods = servers.iter().any(|server| server.super_pod_id.is_some());
    let header = ["super pod", "server", "server_id", "", "devices", "ranks", "first address"]
        .map(str::to_owned);
    let mut rows = vec![header.to_vec()];
    let mut first = 0;
    let mut hidden = 0;
    let mut faulty = 0;
    for (position, run) in runs.iter().enumerate() {
        let has_fault = marks(&run[0]).any(|fault| fault.is_some());
        faulty += usize::from(has_fault);
        let is_at_an_end = position < AT_EACH_END || position + AT_EACH_END >= runs.len();
        if runs.len() <= MAX_IN_LINES || is_at_an_end || (has_fault && faulty <= AT_EACH_END) {
            let gap = std::mem::take(&mut hidden);
            if gap > 0 {
                rows.push(vec![String::new(), "...".to_owned(), count(gap, "more server")]);
            }
            let is_new_pod =
                first == 0 || gap > 0 || servers[first - 1].super_pod_id != run[0].super_pod_id;
            let pod = if is_new_pod { run[0].super_pod_id.as_deref() } else { None };
            rows.push(row(run, first, pod));
        } else {
            hidden += run.len();
        }
        first += run.len();
    }
    if !has_pods {
        narrow(&mut rows, "super pod");
    }
    // A row must not wrap, so a narrow terminal loses the least useful columns.
    for title in ["first address", "devices", "server_id"] {
        if columns(&rows, "").lines().any(|line| line.width() > width) {
            narrow(&mut rows, title);
        }
    }
    columns(&rows, "")
}

/// Drops the column with this title. Of `server_id`, only the end of each range is dropped.
fn narrow(rows: &mut [Vec<String>], title: &str) {
    let Some(column) = rows[0].iter().position(|cell| cell == title) else { return };
    for row in rows.iter_mut().filter(|row| column < row.len()) {
        if title != "server_id" {
            row.remove(column);
        } else if let Some((start, _)) = row[column].split_once(" to ") {
            row[column] = format!("{start} ...");
        }
    }
}

fn row(run: &[ServerSketch], first: usize, pod: Option<&str>) -> Vec<String> {
    let server = &run[0];
    let (indices, names) = match run {
        [_, .., last] => (
            format!("{first}-{}", first + run.len() - 1),
            format!("{} to {}", brief(&server.server_id), brief(&last.server_id)),
        ),
        _ => (first.to_string(), brief(&server.server_id)),
    };
    let devices = server.devices.iter().take(32);
    let squares =
        devices.map(|device| if device.fault.is_some() { mark(device.fault) } else { "■" });
    let address = server.devices.iter().find_map(|device| device.device_ip.as_deref());
    let times = if run.len() > 1 { format!(" × {}", run.len()) } else { String::new() };
    vec![
        pod.map(brief).unwrap_or_default(),
        format!("{indices} {}", mark(server.fault)),
        names,
        squares.collect::<String>() + &times,
        ranges(server.devices.iter().filter_map(|device| device.device_id)),
        ranges(ranks(run)),
        address.map(brief).unwrap_or_default(),
    ]
}
