//! `--hosts` with no table: each server says which devices it gives the job, and that makes one.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroUsize;

use super::devices;
use super::error::PrepareError;
use super::options::options_on_server;
use crate::check::Reader;
use crate::event::Remark;
use crate::generate::{ClusterSpec, HostEntry, NewTable, Target, from_surveys, generate, lay_out};
use crate::host::{Survey, SurveyOptions};
use crate::plan::Profile;
use crate::remote::{ChooseDevices, ServerDevices, Ssh, ask_all};
use crate::spec::{JobSpec, ProcessEnv};
use crate::table::{Fields, Form, RankTable};

impl ServerDevices {
    /// Of this machine, which was reached at `dialled`.
    pub fn take(
        spec: &JobSpec,
        dialled: Option<IpAddr>,
        process_env: &ProcessEnv,
    ) -> Result<Self, PrepareError> {
        let process_env = process_env.for_spec(spec)?;
        let options = options_on_server(spec, &process_env)?;
        let mut host = process_env.machine.host();
        if reads_table(spec) && !spec.pick_free {
            process_env.machine.name_950_devices(&mut host);
        }
        let devices = if spec.pick_free {
            devices::pick_free(spec, &host, &options, &process_env, &mut drop)?.0
        } else {
            devices::first(spec, &host, &options)?
        };
        let alone = (spec.hosts.len() == 1).then_some(Ipv4Addr::LOCALHOST.into());
        let host_ip = dialled.or(host.own_address(None).ok()).or(alone);
        if !reads_table(spec) || host.devices().is_empty() {
            return Ok(Self { host_ip, devices, survey: None });
        }
        let wish = SurveyOptions {
            host_ip,
            chip: spec.chip,
            device_ids: devices.clone(),
            ..SurveyOptions::default()
        };
        let survey = process_env.machine.survey(&wish).map_err(PrepareError::Survey)?;
        Ok(Self { host_ip, devices, survey: Some(survey) })
    }
}

fn reads_table(spec: &JobSpec) -> bool {
    spec.profile.reads_table(spec.hosts.len(), false)
}

/// Asks all of the spec's hosts.
pub(super) fn table_of_hosts(
    spec: &JobSpec,
    remark: &mut dyn FnMut(Remark),
) -> Result<RankTable, PrepareError> {
    let answers = ask(spec)?;
    let surveys: Vec<Survey> = answers.iter().filter_map(|answer| answer.survey.clone()).collect();
    if surveys.is_empty() {
        return shape(spec, &answers);
    }
    if let Some(bare) = answers.iter().position(|answer| answer.survey.is_none()) {
        return Err(PrepareError::HostWithoutNpu { host: spec.hosts[bare].name.clone() });
    }
    let reader = (spec.profile == Profile::MindIe).then_some(Reader::MindIe);
    let NewTable { table, notes, .. } =
        from_surveys(&surveys, None, Target { chip: spec.chip, form: None, reader })?;
    for note in notes {
        remark(Remark::Note(note));
    }
    Ok(table)
}

fn wanted_on(host: &HostEntry, spec: &JobSpec) -> Option<NonZeroUsize> {
    spec.devices.or(host.slots.and_then(NonZeroUsize::new))
}

fn ask(spec: &JobSpec) -> Result<Vec<ServerDevices>, PrepareError> {
    let ssh = Ssh::from(spec);
    let logins: Vec<String> = spec.hosts.iter().map(|host| host.name.clone()).collect();
    let questions = spec.hosts.iter().map(|host| {
        let spec = JobSpec { devices: wanted_on(host, spec), ..spec.clone() };
        (host.name.as_str(), ChooseDevices { spec, host: host.host().to_owned() })
    });
    let mut answers = Vec::new();
    let mut failures = Vec::new();
    for (login, answer) in logins.iter().zip(ask_all(&ssh, questions, &mut drop)) {
        match answer {
            Ok(census) => answers.push(census),
            Err(error) => failures.push((login.clone(), error)),
        }
    }
    if failures.is_empty() { Ok(answers) } else { Err(PrepareError::Unanswered { failures }) }
}

/// A table with no real device addresses: nothing reads it, or there is no NPU to have any.
fn shape(spec: &JobSpec, answers: &[ServerDevices]) -> Result<RankTable, PrepareError> {
    let mut hosts = spec.hosts.clone();
    for (host, answer) in hosts.iter_mut().zip(answers) {
        let counted = NonZeroUsize::new(answer.devices.len()).or(wanted_on(host, spec));
        host.slots = counted.map(NonZeroUsize::get);
    }
    let cluster = ClusterSpec { hosts, ..ClusterSpec::default() };
    let mut table = if reads_table(spec) {
        generate(&cluster)?
    } else {
        RankTable { form: Form::V1_0, servers: lay_out(&cluster)?, fields: Fields::default() }
    };
    for (server, answer) in table.servers.iter_mut().zip(answers) {
        server.host_ip = answer.host_ip.map(|address| address.to_string());
        for (device, id) in server.devices.iter_mut().zip(&answer.devices) {
            device.id = *id;
        }
    }
    Ok(table)
}
