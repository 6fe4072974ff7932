//! A table from what real servers say of themselves.

use super::{GenerateError, Made, Target};
use crate::check::Reader;
use crate::host::Survey;
use crate::table::{Chip, Device, Fields, Form, RankId, RankTable, Server};
use crate::text::numbered;

/// Servers are ranked in the order given, and their devices in the order surveyed.
pub(crate) fn from_surveys(
    surveys: &[Survey],
    container_ip: Option<String>,
    target: Target,
) -> Result<Made, GenerateError> {
    let mut chips = surveys.iter().filter_map(|survey| Some((survey.chip?, survey.host_ip)));
    let first = chips.next();
    if let Some(((chip, host), (other, elsewhere))) =
        first.zip(chips.find(|(chip, _)| Some(*chip) != first.map(|(chip, _)| chip)))
    {
        return Err(GenerateError::Request(format!(
            "{host} has a {chip} and {elsewhere} a {other}; use servers of one chip"
        )));
    }
    let target = Target { chip: first.map(|(chip, _)| chip).or(target.chip), ..target };
    let form = target.resolved_form()?;
    if form == Form::V2_0 || target.chip == Some(Chip::Ascend950) {
        return Err(GenerateError::no_topology("a table for real 950 servers cannot be made"));
    }
    let mut ranks = (0..).map(RankId);
    let mut servers: Vec<Server> =
        surveys.iter().map(|survey| server(survey, form, &mut ranks)).collect();
    if let [only] = &mut servers[..] {
        only.container_ip = container_ip;
    }
    let mut notes: Vec<String> = surveys.iter().flat_map(|survey| survey.notes.clone()).collect();
    notes.sort();
    notes.dedup();
    let is_one_pod = servers.iter().all(|server| {
        server.super_pod_id.is_some() && server.super_pod_id == servers[0].super_pod_id
    });
    for server in &servers {
        let bare: Vec<_> = server
            .devices
            .iter()
            .filter(|device| device.ip.is_none())
            .map(|device| device.id)
            .collect();
        let Some(first) = bare.first().copied() else { continue };
        let (name, devices) = (&server.id, numbered("device", bare));
        if (servers.len() > 1 && !is_one_pod) || target.reader == Some(Reader::MindIe) {
            return Err(GenerateError::Input(format!(
                "server {name} has no address on {devices}, and this table needs one; check with \
                 `hccn_tool -i {first} -ip -g` there, and set it with `hccn_tool -i {first} -ip -s \
                 address A netmask M`"
            )));
        }
        let reason = if servers.len() > 1 { "inside one super pod" } else { "on one server" };
        notes.push(format!(
            "server {name} has no address on {devices}, so device_ip is left out; HCCL needs none {reason}"
        ));
    }
    // With a host_ip and no device_ip on rank 0, HCCL would send the traffic through the hosts.
    if servers.iter().flat_map(|server| &server.devices).any(|device| device.ip.is_none()) {
        servers.iter_mut().for_each(|server| server.host_ip = None);
    }
    let mut table = RankTable { form, servers, fields: Fields::default() };
    if target.reader == Some(Reader::MindIe) && surveys.len() == 1 {
        table.assume_host_networking();
        notes.push(
            "MindIE takes 2 servers or more; join each one's table with `ranktable merge --for mindie`".to_owned(),
        );
        return Ok(Made { table: Target { reader: None, ..target }.finish(table)?, notes });
    }
    Ok(Made { table: target.finish(table)?, notes })
}

fn server(survey: &Survey, form: Form, ranks: &mut impl Iterator<Item = RankId>) -> Server {
    let pod = |facts: &crate::host::DeviceFacts| facts.pod.filter(|_| form == Form::V1_2);
    let devices = survey.devices.iter().zip(ranks).map(|(facts, rank)| {
        let ip = facts
            .addresses
            .iter()
            .map(ToString::to_string)
            .reduce(|all, next| format!("{all},{next}"));
        Device {
            super_device_id: pod(facts).map(|place| place.sdid),
            ..Device::new(rank, facts.id, ip)
        }
    });
    Server {
        id: survey.host_ip.to_string(),
        host_ip: Some(survey.host_ip.to_string()),
        super_pod_id: survey
            .devices
            .iter()
            .find_map(pod)
            .map(|place| place.super_pod_id.to_string()),
        devices: devices.collect(),
        ..Server::default()
    }
}
