//! What `npu-smi info` prints.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::DeviceProcess;
use super::hccn::values;
use crate::table::Chip;
use crate::text::parse_ranges;

/// One NPU as `npu-smi` numbers it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Npu {
    pub card: u32,
    /// The NPU's place on its card.
    pub chip: u32,
    pub logical_id: Option<u32>,
    pub physical_id: Option<u32>,
    pub model: Option<Chip>,
    /// The name that the overview prints.
    pub name: Option<String>,
    pub bus_id: Option<String>,
    pub health: Option<String>,
    /// The HBM in use, if the NPU has HBM.
    pub used_megabytes: Option<u64>,
    pub total_megabytes: Option<u64>,
    pub processes: Vec<DeviceProcess>,
}

/// The chip that npu-smi's name means. A3 is the bare `Ascend910`, and an A2 has a digit after its
/// `910B`. A 950 is recognised by the columns instead: it has a slot column, or no chip column.
fn model(name: &str) -> Option<Chip> {
    if name == "Ascend910" {
        return Some(Chip::Ascend910_93);
    }
    if name.trim_start_matches("Ascend").trim() == "910B" {
        return Some(Chip::Ascend910);
    }
    name.parse().ok()
}

/// Parses `-m`. The columns differ by product.
pub(super) fn map(text: &str) -> Option<Vec<Npu>> {
    let mut lines = text.lines().skip_while(|line| !line.contains("Chip ID"));
    let header = map_cells(lines.next()?);
    let npus: Vec<Npu> = lines.filter_map(|line| map_row(&header, &map_cells(line))).collect();
    (!npus.is_empty()).then_some(npus)
}

/// The cells of a line of `-m`, which are set apart by two spaces or a tab.
fn map_cells(line: &str) -> Vec<&str> {
    let cells = line.split('\t').flat_map(|part| part.split("  ")).map(str::trim);
    cells.filter(|cell| !cell.is_empty()).collect()
}

fn map_row(header: &[&str], row: &[&str]) -> Option<Npu> {
    let cell = |name: &str| row.get(header.iter().position(|column| *column == name)?);
    let number = |name: &str| cell(name)?.parse().ok();
    let name = cell("Chip Name")?;
    let npu = Npu {
        card: number("NPU ID")?,
        chip: number("Chip ID")?,
        logical_id: number("Chip Logic ID"),
        physical_id: number("Chip Phy-ID"),
        model: if cell("Slot ID").is_some() { Some(Chip::Ascend950) } else { model(name) },
        ..Npu::default()
    };
    // A card's controller has neither id.
    (npu.logical_id.is_some() || npu.physical_id.is_some()).then_some(npu)
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Listed {
    pub npus: Vec<Npu>,
    /// Old drivers print no table of processes.
    pub lists_processes: bool,
}

/// Parses plain `npu-smi info`: two rows for each NPU, and then the processes.
pub(super) fn overview(text: &str) -> Option<Listed> {
    let rows: Vec<Vec<&str>> = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix('|'))
        .map(|line| line.split('|').map(str::trim).collect())
        .collect();
    let has = |row: &Vec<&str>, word: &str| row.iter().any(|cell| cell.contains(word));
    let header = rows.iter().position(|row| has(row, "Bus-Id"))?;
    let end = rows.iter().position(|row| has(row, "Process id"));
    let is_950 = !has(&rows[header], "Chip");
    let health_column =
        rows[..header].iter().find_map(|row| row.iter().position(|cell| *cell == "Health"));
    let has_physical_ids = has(&rows[header], "Phy-ID");
    let mut npus = Vec::new();
    for (position, pair) in (0..).zip(rows.get(header + 1..end.unwrap_or(rows.len()))?.chunks(2)) {
        let [upper, lower] = pair else { return None };
        let ids = numbers(lower[0]);
        // A 950's name has a cell of its own.
        let name = upper.iter().flat_map(|cell| cell.split_whitespace()).nth(1);
        let memory = lower.iter().rev().find_map(|cell| megabytes(cell));
        let bus_id = lower.iter().find(|cell| cell.matches(':').count() == 2);
        let health = health_column.and_then(|column| upper.get(column));
        npus.push(Npu {
            card: *numbers(upper[0]).first()?,
            chip: ids.first().copied().unwrap_or(0),
            logical_id: ids.get(1).copied().or(Some(position)),
            physical_id: if has_physical_ids { ids.get(1).copied() } else { None },
            model: if is_950 { Some(Chip::Ascend950) } else { name.and_then(model) },
            name: name.map(str::to_owned),
            bus_id: bus_id.map(|cell| cell.to_lowercase()),
            health: health.filter(|word| !word.is_empty()).map(|word| word.to_string()),
            used_megabytes: memory.map(|(used, _)| used),
            total_megabytes: memory.and_then(|(_, total)| total),
            processes: Vec::new(),
        });
    }
    let container_column =
        end.and_then(|end| rows[end].iter().position(|cell| cell.contains("in container")));
    for row in rows.iter().skip(end.unwrap_or(rows.len())) {
        let ids = numbers(row[0]);
        let owner = npus.iter_mut().find(|npu| {
            ids.first() == Some(&npu.card) && ids.get(1).is_none_or(|chip| *chip == npu.chip)
        });
        if let Some(owner) = owner
            && let [_, pid, name, ..] = &row[..]
        {
            let container_pid = container_column.and_then(|column| row.get(column)?.parse().ok());
            owner.processes.push(DeviceProcess {
                name: (*name).to_owned(),
                pid: pid.parse().ok(),
                container_pid: container_pid.filter(|pid| *pid > 0),
                user: None,
            });
        }
    }
    (!npus.is_empty()).then_some(Listed { npus, lists_processes: end.is_some() })
}

/// The numbers at the start of a cell.
fn numbers(cell: &str) -> Vec<u32> {
    cell.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

/// The last `used / total` of a cell.
fn megabytes(cell: &str) -> Option<(u64, Option<u64>)> {
    let (used, total) = cell.rsplit_once('/')?;
    Some((used.split_whitespace().last()?.parse().ok()?, total.trim().parse().ok()))
}

/// A device's place in an A3 super pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PodPlace {
    pub super_pod_id: u32,
    pub sdid: u32,
}

/// Parses `-t spod-info`. The inner `None` means that the device is in no super pod.
pub(super) fn pod_place(text: &str) -> Option<Option<PodPlace>> {
    let number = |key| values(text, key).next()?.parse().ok();
    // 1023 is the driver's mark for an A3 that has not been given a place.
    if text.contains("not support") || number("Server Index") == Some(1023) {
        return Some(None);
    }
    Some(Some(PodPlace { super_pod_id: number("Super Pod ID")?, sdid: number("SDID")? }))
}

/// Parses `-t topo`: the CPUs near each NPU, by the number in its label. An A3 prints no CPUs.
pub(super) fn near_cpus(text: &str) -> Option<BTreeMap<u32, Vec<u32>>> {
    let rows: BTreeMap<_, _> = text.lines().filter_map(topo_row).collect();
    (!rows.is_empty()).then_some(rows)
}

fn topo_row(line: &str) -> Option<(u32, Vec<u32>)> {
    let label = line.split_whitespace().next()?;
    let id = label.strip_prefix("NPU").or(label.strip_prefix("Phy-ID"))?.parse().ok()?;
    Some((id, parse_ranges(line.split_whitespace().last()?).ok()?))
}

/// Parses `-t proc-mem`: the processes on one card.
pub(super) fn card_processes(text: &str) -> Option<Vec<DeviceProcess>> {
    let mut listed = Vec::new();
    for line in text.lines().filter(|line| line.contains("Process id:")) {
        let (pid, rest) = line.trim().strip_prefix("Process id:")?.split_once("Process name:")?;
        let name = rest.split("Process memory").next()?.trim();
        let pid = Some(pid.trim().parse().ok()?);
        listed.push(DeviceProcess { name: name.to_owned(), pid, ..DeviceProcess::default() });
    }
    (!listed.is_empty() || text.contains("No process in device")).then_some(listed)
}
