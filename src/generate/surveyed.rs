//! A table from what real servers say of themselves.

use itertools::Itertools;

use super::root_infos::from_root_infos;
use super::{GenerateError, NewTable, Target, request};
use crate::check::Reader;
use crate::host::{DeviceFacts, Survey};
use crate::table::{Chip, Device, Fields, Form, RankId, RankTable, Server};
use crate::text::numbered;

/// Servers are ranked in the order given, and their devices in the order surveyed.
pub(crate) fn from_surveys(
    surveys: &[Survey],
    container_ip: Option<String>,
    target: Target,
) -> Result<NewTable, GenerateError> {
    let mut chips = surveys.iter().filter_map(|survey| Some((survey.chip?, survey.host_ip)));
    let first = chips.next();
    if let Some((chip, host)) = first
        && let Some((other, elsewhere)) = chips.find(|(other, _)| *other != chip)
    {
        return Err(request(format!(
            "{host} has a {chip}, but {elsewhere} has a {other}; use servers with the same chip"
        )));
    }
    let target = Target { chip: first.map(|(chip, _)| chip).or(target.chip), ..target };
    let mut notes = surveys.iter().flat_map(|own| own.notes.clone()).sorted().dedup().collect_vec();
    let form = match target.resolved_form()? {
        Form::V2_0 if target.chip == Some(Chip::Ascend950) => {
            return from_root_infos(surveys, target);
        }
        Form::V2_0 => {
            return Err(request("version 2.0 is only for the 950; leave --table-version out"));
        }
        Form::V1_2 if target.form.is_none() && !are_in_pods(surveys.iter()) => {
            notes.push(
                "an A3 server outside a super pod communicates over RoCE, so the table has version 1.0"
                    .to_owned(),
            );
            Form::V1_0
        }
        form => form,
    };
    let mut ranks = (0..).map(RankId);
    let mut servers: Vec<Server> =
        surveys.iter().map(|survey| server(survey, form, &mut ranks)).collect();
    if let [only] = &mut servers[..] {
        only.container_ip = container_ip;
    }
    let is_one_pod = servers.iter().all(|server| {
        server.super_pod_id.is_some() && server.super_pod_id == servers[0].super_pod_id
    });
    let needs_addresses =
        (servers.len() > 1 && !is_one_pod) || target.reader == Some(Reader::MindIe);
    for survey in surveys {
        let Some((lack, cure)) = missing_addresses(survey) else { continue };
        if needs_addresses {
            return Err(GenerateError::Input(format!(
                "{lack}, and this table needs the address of every device; {cure}"
            )));
        }
        let outcome = if servers.len() > 1 {
            "left empty; HCCL needs no device_ip inside one super pod"
        } else {
            "left out; HCCL needs no device_ip on a single server"
        };
        notes.push(format!("{lack}, so device_ip is {outcome}"));
    }
    // With a host_ip and no device_ip on rank 0, HCCL would send the traffic through the hosts.
    if servers.iter().flat_map(|server| &server.devices).any(|device| device.ip.is_none()) {
        for server in &mut servers {
            server.host_ip = None;
        }
    }
    if servers.len() > 1 {
        // Releases before CANN 8.5 want the key.
        for device in servers.iter_mut().flat_map(|server| &mut server.devices) {
            device.ip.get_or_insert_default();
        }
    }
    let mut table = RankTable { form, servers, fields: Fields::default() };
    if target.reader == Some(Reader::MindIe) && surveys.len() == 1 {
        table.fit_for_mindie();
        notes.push(
            "MindIE needs 2 servers or more; join the tables of all servers with `ranktable merge \
             --for mindie`"
                .to_owned(),
        );
        return Ok(NewTable { notes, ..Target { reader: None, ..target }.finish(table)? });
    }
    Ok(NewTable { notes, ..target.finish(table)? })
}

/// A table of what the named servers have, for `doctor`. The table is not validated.
pub(crate) fn as_found(surveys: &[(&str, &Survey)]) -> RankTable {
    let form = if are_in_pods(surveys.iter().map(|(_, survey)| *survey)) {
        Form::V1_2
    } else {
        Form::V1_0
    };
    let mut ranks = (0..).map(RankId);
    let servers = surveys.iter().map(|(name, survey)| Server {
        id: (*name).to_owned(),
        ..server(survey, form, &mut ranks)
    });
    RankTable { form, servers: servers.collect(), fields: Fields::default() }
}

fn are_in_pods<'s>(surveys: impl Iterator<Item = &'s Survey>) -> bool {
    surveys.flat_map(|survey| &survey.devices).all(|device| device.pod.is_some())
}

/// What is missing, and the fix.
fn missing_addresses(survey: &Survey) -> Option<(String, String)> {
    let bare = survey.devices.iter().filter(|device| device.addresses.is_empty());
    let bare = bare.map(|device| device.id).collect_vec();
    let first = *bare.first()?;
    let name = survey.host_ip;
    let devices = numbered("device", bare);
    Some(match &survey.no_source {
        Some(why) => (
            format!("on server {name} the address of {devices} is not known, because {why}"),
            "mount /usr/local/Ascend/driver or that file, or run this as root".to_owned(),
        ),
        None => (
            format!("server {name} has no address on {devices}"),
            format!(
                "check with `hccn_tool -i {first} -ip -g` on that server, and set the address \
                 with `hccn_tool -i {first} -ip -s address A netmask M`"
            ),
        ),
    })
}

fn server(survey: &Survey, form: Form, ranks: &mut impl Iterator<Item = RankId>) -> Server {
    let pod = |facts: &DeviceFacts| if form == Form::V1_2 { facts.pod } else { None };
    let devices = survey.devices.iter().zip(ranks).map(|(facts, rank)| {
        let ip = (!facts.addresses.is_empty()).then(|| facts.addresses.iter().join(","));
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
