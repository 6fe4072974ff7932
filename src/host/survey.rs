//! All that a table needs to know of one server.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::npu_smi::PodPlace;
use super::probe::{Addresses, Cards, HCCN_CONF, Probe};
use super::tools::{ToolError, in_parallel};
use super::{Host, Machine, RootInfo};
use crate::table::{Chip, PhysicalDeviceId};
use crate::text::numbered;

/// What the user has said about the server.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SurveyOptions {
    pub host_ip: Option<IpAddr>,
    pub interface: Option<String>,
    pub chip: Option<Chip>,
    /// The devices to use. An empty list means all devices.
    pub device_ids: Vec<PhysicalDeviceId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub host_ip: IpAddr,
    pub chip: Option<Chip>,
    pub devices: Vec<DeviceFacts>,
    pub notes: Vec<String>,
    /// Why no address could be read, which does not mean that the devices have none.
    pub no_source: Option<String>,
    /// The server's own entries for a 2.0 table, if it is a 950.
    pub root_info: Option<RootInfo>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DeviceFacts {
    pub id: PhysicalDeviceId,
    pub addresses: Vec<IpAddr>,
    pub pod: Option<PodPlace>,
}

impl Machine {
    /// Reads the server's facts. A value that cannot be read is never guessed: the error says what
    /// to do.
    pub(crate) fn survey(&self, options: &SurveyOptions) -> Result<Survey, String> {
        let mut host = self.host();
        if host.devices.is_empty() {
            return Err(
                "there is no NPU here (no /dev/davinciN); pass --servers 2 --devices 8 for an \
                 example cluster, or --hosts and --device-subnet for a planned cluster, or --ssh \
                 --hosts to read other machines"
                    .to_owned(),
            );
        }
        let host_ip =
            options.host_ip.map_or_else(|| host.own_address(options.interface.as_deref()), Ok)?;
        let cards = self.cards_for(&mut host, options.chip)?;
        let chip = chip_of(cards.as_ref(), options.chip)?;
        let ids = wanted_devices(&host, options)?;
        let pods = match (cards, chip) {
            (Some(cards), Some(Chip::Ascend910_93)) => {
                all_or_error(&ids, self.pod_places(&ids, &cards), "super pod")?
            }
            _ => vec![None; ids.len()],
        };
        let mut survey = Survey::of(host_ip, chip);
        if chip.is_none() {
            survey.notes.push(UNKNOWN_CHIP.to_owned());
        }
        if !host.closed.is_empty() {
            let closed = numbered("device", host.closed.iter().copied());
            survey.notes.push(format!("this user has no permission to open {closed}"));
        }
        let addresses = if chip == Some(Chip::Ascend950) {
            survey.root_info =
                Some(self.root_info().map_err(|error| format!("{error}, {ROOT_INFO_CURE}"))?);
            vec![Vec::new(); ids.len()]
        } else {
            self.survey_addresses(&ids, &mut survey)?
        };
        let facts = ids.into_iter().zip(addresses).zip(pods);
        survey.devices =
            facts.map(|((id, addresses), pod)| DeviceFacts { id, addresses, pod }).collect();
        Ok(survey)
    }

    /// A survey of whatever can be read. `doctor` reports later what could not be read.
    pub(crate) fn partial_survey(&self, host_ip: Option<IpAddr>) -> Survey {
        let mut host = self.host();
        let host_ip =
            host_ip.or(host.own_address(None).ok()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        if host.devices.is_empty() {
            return Survey::of(host_ip, None);
        }
        let cards = self.cards_for(&mut host, None).ok().flatten();
        let mut survey = Survey::of(host_ip, cards.as_ref().and_then(Cards::chip));
        let mut pods = match (cards, survey.chip) {
            (Some(cards), Some(Chip::Ascend910_93)) => {
                self.pod_places(&host.devices, &cards).into_iter()
            }
            _ => Vec::new().into_iter(),
        };
        let mut answers = Vec::new();
        if survey.chip != Some(Chip::Ascend950) {
            answers = in_parallel(&host.devices, |id| self.addresses(*id));
        }
        survey.notes.extend(fallback_note(&host.devices, &answers));
        let mut answers = answers.into_iter();
        for id in &host.devices {
            let addresses = answers.next().and_then(Result::ok).map_or(Vec::new(), |own| own.list);
            let pod = pods.next().and_then(|place| place.ok()?);
            survey.devices.push(DeviceFacts { id: *id, addresses, pod });
        }
        survey
    }

    /// The NPUs that npu-smi lists, or `None` if it fails and the table can do without it.
    fn cards_for(&self, host: &mut Host, claimed: Option<Chip>) -> Result<Option<Cards>, String> {
        match (self.cards(&host.devices), claimed) {
            (Ok(cards), _) => {
                cards.name_950_devices(host);
                Ok(Some(cards))
            }
            (Err(error), Some(Chip::Ascend910_93)) => {
                Err(format!("cannot read the super pod: {error}; run that command by hand"))
            }
            (Err(_), Some(_)) | (Err(ToolError::Missing(_)), None) => Ok(None),
            (Err(error), None) => Err(format!(
                "cannot identify the chip: {error}; run that command by hand, or pass --chip"
            )),
        }
    }

    fn survey_addresses(
        &self,
        ids: &[PhysicalDeviceId],
        survey: &mut Survey,
    ) -> Result<Vec<Vec<IpAddr>>, String> {
        let answers = in_parallel(ids, |id| self.addresses(*id));
        survey.notes.extend(fallback_note(ids, &answers));
        let answers = answers.into_iter().map(|answer| match answer {
            Err(ToolError::NoSource(why)) => {
                survey.no_source = Some(why);
                Ok(Vec::new())
            }
            // A 310P may have no network ports.
            Err(_) if survey.chip == Some(Chip::Ascend310P) => Ok(Vec::new()),
            answer => answer.map(|found| found.list),
        });
        all_or_error(ids, answers.collect(), "address")
    }
}

const UNKNOWN_CHIP: &str = "the chip is not known, because npu-smi does not show it; pass --chip \
    to check the table against your chip";
const ROOT_INFO_CURE: &str = "and the table of a 950 is made from that file; write the file with \
    mindcluster-tools, or mount it from the host, or launch with --profile torch, which needs no \
    table";

impl Survey {
    fn of(host_ip: IpAddr, chip: Option<Chip>) -> Self {
        let notes = Vec::new();
        Self { host_ip, chip, devices: Vec::new(), notes, no_source: None, root_info: None }
    }
}

/// Says which devices have their address from `hccn.conf`, and why.
fn fallback_note(ids: &[PhysicalDeviceId], answers: &[Probe<Addresses>]) -> Option<String> {
    let why = answers.iter().flatten().find_map(|found| found.fallback_reason)?;
    let mut saved = Vec::new();
    for (id, answer) in ids.iter().zip(answers) {
        if answer.as_ref().is_ok_and(|found| found.fallback_reason.is_some()) {
            saved.push(*id);
        }
    }
    let saved = numbered("device", saved);
    Some(format!("{why}, so the address of {saved} comes from {HCCN_CONF}, which can be stale"))
}

fn chip_of(cards: Option<&Cards>, claimed: Option<Chip>) -> Result<Option<Chip>, String> {
    match (cards.and_then(Cards::chip), claimed) {
        (Some(found), Some(claimed)) if found != claimed => {
            Err(format!("--chip is {claimed}, but npu-smi says {found}; leave --chip out"))
        }
        (found, claimed) => Ok(found.or(claimed)),
    }
}

fn wanted_devices(host: &Host, options: &SurveyOptions) -> Result<Vec<PhysicalDeviceId>, String> {
    if options.device_ids.is_empty() {
        return Ok(host.devices.clone());
    }
    let absent: Vec<_> =
        options.device_ids.iter().copied().filter(|id| !host.devices.contains(id)).collect();
    if absent.is_empty() {
        return Ok(options.device_ids.clone());
    }
    let lack = if absent.iter().any(|id| host.closed.contains(id)) {
        "this user may open"
    } else {
        "this machine has"
    };
    let absent = numbered("device", absent);
    let present = numbered("device", host.devices.iter().copied());
    Err(format!("--device-ids lists {absent}, but {lack} only {present}; correct the list"))
}

fn all_or_error<T>(
    ids: &[PhysicalDeviceId],
    answers: Vec<Probe<T>>,
    what: &str,
) -> Result<Vec<T>, String> {
    let failed: Vec<_> =
        ids.iter().zip(&answers).filter(|(_, answer)| answer.is_err()).map(|(id, _)| *id).collect();
    let answers: Probe<Vec<T>> = answers.into_iter().collect();
    answers.map_err(|error| {
        let failed = numbered("device", failed);
        format!(
            "cannot read the {what} of {failed}: {error}; check that by hand, as root if necessary"
        )
    })
}
