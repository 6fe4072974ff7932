//! What `npu-smi info` prints.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::hccn::values;
use crate::table::Chip;
use crate::text::{brief, parse_ranges};

/// The driver's own share of an idle device's memory has been seen up to 4,439 MB.
const IDLE_MEGABYTES: u64 = 6000;

/// One NPU as `npu-smi` numbers it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Npu {
    pub card: u32,
    /// Its place on the card.
    pub chip: u32,
    pub logical_id: Option<u32>,
    pub physical_id: Option<u32>,
    pub model: Option<Chip>,
    pub bus_id: Option<String>,
    pub health: Option<String>,
    /// Of its HBM, if it has any.
    pub used_megabytes: Option<u64>,
    pub processes: Vec<NpuProcess>,
}

impl Npu {
    /// Its memory in use, if that is more than the driver's own share.
    pub fn foreign_megabytes(&self) -> Option<u64> {
        self.used_megabytes.filter(|used| *used > IDLE_MEGABYTES)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NpuProcess {
    name: String,
    pub pid: Option<u32>,
}

impl Display for NpuProcess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&brief(&self.name))?;
        self.pid.map_or(Ok(()), |pid| write!(formatter, " (pid {pid})"))
    }
}

/// A3 is the bare `Ascend910`, and an A2 has a digit after its `910B`. Only the 950 has a slot, or
/// no chip column.
fn model(name: &str, is_950: bool) -> Option<Chip> {
    match name {
        _ if is_950 => Some(Chip::Ascend950),
        "Ascend910" => Some(Chip::Ascend910_93),
        _ if name.trim_start_matches("Ascend").trim() == "910B" => Some(Chip::Ascend910),
        _ => name.parse().ok(),
    }
}

/// From `-m`. Its columns differ by product, and are set apart by two spaces or a tab.
pub(super) fn map(text: &str) -> Option<Vec<Npu>> {
    let cells = |line: &'_ str| {
        line.split('\t')
            .flat_map(|part| part.split("  "))
            .map(|cell| cell.trim().to_owned())
            .filter(|cell| !cell.is_empty())
            .collect::<Vec<_>>()
    };
    let mut lines = text.lines().skip_while(|line| !line.contains("Chip ID"));
    let header = cells(lines.next()?);
    let npu = |row: Vec<String>| {
        let cell = |name: &str| row.get(header.iter().position(|column| column == name)?);
        let number = |name: &str| cell(name)?.parse().ok();
        let (logical_id, physical_id) = (number("Chip Logic ID"), number("Chip Phy-ID"));
        let model = model(cell("Chip Name")?, cell("Slot ID").is_some());
        // A card's controller has neither id.
        logical_id.or(physical_id)?;
        Some(Npu {
            card: number("NPU ID")?,
            chip: number("Chip ID")?,
            logical_id,
            physical_id,
            model,
            ..Npu::default()
        })
    };
    Some(lines.map(cells).filter_map(npu).collect::<Vec<_>>()).filter(|npus| !npus.is_empty())
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Listed {
    pub npus: Vec<Npu>,
    /// Old drivers print no table of processes.
    pub lists_processes: bool,
}

/// With no arguments: two rows for each NPU, and then the processes.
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
    let numbers = |cell: &str| {
        cell.split_whitespace().map_while(|word| word.parse().ok()).collect::<Vec<u32>>()
    };
    let npu = |(position, pair): (usize, &[Vec<&str>])| {
        let (upper, lower) = (&pair[0], pair.get(1)?);
        let ids = numbers(lower[0]);
        Some(Npu {
            card: *numbers(upper[0]).first()?,
            chip: ids.first().copied().unwrap_or(0),
            logical_id: ids.get(1).copied().or(Some(position as u32)),
            physical_id: ids.get(1).copied().filter(|_| has(&rows[header], "Phy-ID")),
            model: model(upper[0].split_whitespace().nth(1).unwrap_or_default(), is_950),
            bus_id: lower
                .iter()
                .find(|cell| cell.matches(':').count() == 2)
                .map(|cell| cell.to_lowercase()),
            health: health_column
                .and_then(|column| Some((*upper.get(column)?).to_owned()))
                .filter(|word| !word.is_empty()),
            used_megabytes: lower.iter().rev().find_map(|cell| used_megabytes(cell)),
            processes: Vec::new(),
        })
    };
    let mut npus: Vec<Npu> = rows
        .get(header + 1..end.unwrap_or(rows.len()))?
        .chunks(2)
        .enumerate()
        .map(npu)
        .collect::<Option<_>>()?;
    for row in rows.iter().skip(end.unwrap_or(rows.len())) {
        let ids = numbers(row[0]);
        let owner = npus.iter_mut().find(|npu| {
            ids.first() == Some(&npu.card) && ids.get(1).is_none_or(|chip| *chip == npu.chip)
        });
        if let (Some(owner), [_, pid, name, ..]) = (owner, &row[..]) {
            owner.processes.push(NpuProcess { name: (*name).to_owned(), pid: pid.parse().ok() });
        }
    }
    (!npus.is_empty()).then_some(Listed { npus, lists_processes: end.is_some() })
}

/// The last `used / total` of a cell.
fn used_megabytes(cell: &str) -> Option<u64> {
    cell.rsplit_once('/')?.0.split_whitespace().last()?.parse().ok()
}

/// A device's place in an A3 super pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PodPlace {
    pub super_pod_id: u32,
    pub sdid: u32,
}

/// From `-t spod-info`. The inner `None` is a device that is in no super pod.
pub(super) fn pod_place(text: &str) -> Option<Option<PodPlace>> {
    let number = |key| values(text, key).next()?.parse().ok();
    // The driver's mark for an A3 that has not been given a place.
    match text.contains("not support") || number("Server Index") == Some(1023) {
        true => Some(None),
        false => {
            Some(Some(PodPlace { super_pod_id: number("Super Pod ID")?, sdid: number("SDID")? }))
        }
    }
}

/// From `-t topo`: the CPUs near each row's NPU, by the number in its label. A3 prints none.
pub(super) fn near_cpus(text: &str) -> Option<BTreeMap<u32, Vec<u32>>> {
    let row = |line: &str| {
        let label = line.split_whitespace().next()?;
        let id = label.strip_prefix("NPU").or(label.strip_prefix("Phy-ID"))?.parse().ok()?;
        Some((id, parse_ranges(line.split_whitespace().last()?).ok()?))
    };
    Some(text.lines().filter_map(row).collect::<BTreeMap<_, _>>()).filter(|rows| !rows.is_empty())
}

/// From `info -t proc-mem`: the processes on one card.
pub(super) fn card_processes(text: &str) -> Option<Vec<NpuProcess>> {
    let process = |line: &str| {
        let (pid, rest) = line.trim().strip_prefix("Process id:")?.split_once("Process name:")?;
        let name = rest.split("Process memory").next()?.trim();
        Some(NpuProcess { name: name.to_owned(), pid: Some(pid.trim().parse().ok()?) })
    };
    let listed: Vec<NpuProcess> = text
        .lines()
        .filter(|line| line.contains("Process id:"))
        .map(process)
        .collect::<Option<_>>()?;
    (!listed.is_empty() || text.contains("No process in device")).then_some(listed)
}
