//! `--hosts` with no table: each server says which devices it gives the job, and the answers make a
//! table.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroUsize;

use super::{PrepareError, Preparer, devices};
use crate::check::Reader;
use crate::generate::{ClusterSpec, HostEntry, NewTable, Target, from_surveys, generate, lay_out};
use crate::host::{Survey, SurveyOptions, is_lone_virtual};
use crate::plan::Profile;
use crate::remote::{ChooseDevices, ServerDevices, Ssh, ask_all};
use crate::spec::{JobSpec, ProcessEnv};
use crate::table::{Fields, Form, RankTable};
use crate::text::count;

impl ServerDevices {
    /// The devices that this machine gives the job. `dialled` is the address that it was reached at.
    pub fn take(
        spec: &JobSpec,
        dialled: Option<IpAddr>,
        process_env: &ProcessEnv,
    ) -> Result<Self, PrepareError> {
        let process_env = process_env.for_spec(spec)?;
        let mut preparer = Preparer { spec, process_env: &process_env, remark: &mut drop };
        let sourced = preparer.run_scripts()?;
        let options = preparer.options_after(&sourced)?;
        let mut host = process_env.machine.host();
        if reads_table(spec) && !spec.pick_free {
            process_env.machine.name_950_devices(&mut host);
        }
        let devices = if spec.pick_free {
            preparer.pick_free(&host, &options)?.ids
        } else {
            devices::first(spec, &host, &options)?
        };
        log::debug!("this server gives the job {devices:?}");
        let alone = (spec.hosts.len() == 1).then_some(Ipv4Addr::LOCALHOST.into());
        let host_ip = dialled.or(host.own_address(None).ok()).or(alone);
        let needs_no_hccl = spec.hosts.len() == 1 && is_lone_virtual(&devices);
        if !reads_table(spec) || host.devices().is_empty() || needs_no_hccl {
            return Ok(Self { host_ip, devices, survey: None, sourced });
        }
        let survey_options = SurveyOptions {
            host_ip,
            chip: spec.chip,
            device_ids: devices.clone(),
            ..SurveyOptions::default()
        };
        let survey =
            process_env.machine.survey(&survey_options).map_err(PrepareError::of_message)?;
        Ok(Self { host_ip, devices, survey: Some(survey), sourced })
    }
}

fn reads_table(spec: &JobSpec) -> bool {
    spec.profile.reads_table(spec.hosts.len(), false)
}

impl Preparer<'_> {
    /// Makes a table of what the spec's hosts have answered.
    pub(super) fn table_of_hosts(
        &mut self,
        answers: &[ServerDevices],
    ) -> Result<RankTable, PrepareError> {
        let spec = self.spec;
        let surveys: Vec<Survey> =
            answers.iter().filter_map(|answer| answer.survey.clone()).collect();
        if surveys.is_empty() {
            return shape(spec, answers);
        }
        if let Some(bare) = answers.iter().position(|answer| answer.survey.is_none()) {
            let problem =
                format!("{} has no NPU, but the other servers have NPUs", spec.hosts[bare].name);
            return Err(PrepareError::new(
                problem,
                "remove that host from --hosts, or mount its devices",
            ));
        }
        let reader = (spec.profile == Profile::MindIe).then_some(Reader::MindIe);
        let NewTable { table, notes, .. } =
            from_surveys(&surveys, None, Target { chip: spec.chip, form: None, reader })?;
        for note in notes {
            self.note(note);
        }
        Ok(table)
    }
}

fn wanted_on(host: &HostEntry, spec: &JobSpec) -> Option<NonZeroUsize> {
    spec.devices.or(host.slots.and_then(NonZeroUsize::new))
}

/// Asks each of the spec's hosts for its devices.
pub(super) fn ask_hosts(spec: &JobSpec) -> Result<Vec<ServerDevices>, PrepareError> {
    log::debug!("the table is made by asking {} hosts", spec.hosts.len());
    let ssh = Ssh::from(spec);
    let questions = spec.hosts.iter().map(|host| {
        let spec = JobSpec { devices: wanted_on(host, spec), ..spec.clone() };
        (host.name.as_str(), ChooseDevices { spec, host: host.host().to_owned() })
    });
    let mut answers = Vec::new();
    let mut failures = Vec::new();
    for (host, answer) in spec.hosts.iter().zip(ask_all(&ssh, questions, &mut drop)) {
        match answer {
            Ok(devices) => answers.push(devices),
            Err(error) => failures.push(format!("\n  {}: {error}", host.name)),
        }
    }
    if failures.is_empty() {
        return Ok(answers);
    }
    let hosts = count(failures.len(), "host");
    let lines = failures.concat();
    Err(PrepareError::of_message(format!(
        "nothing was started, because {hosts} could not take part:{lines}"
    )))
}

/// A table with no real device addresses: nothing reads it, or there is no NPU to have any.
fn shape(spec: &JobSpec, answers: &[ServerDevices]) -> Result<RankTable, PrepareError> {
    let mut hosts = spec.hosts.clone();
    for (host, answer) in hosts.iter_mut().zip(answers) {
        let counted = NonZeroUsize::new(answer.devices.len()).or(wanted_on(host, spec));
        host.slots = counted.map(NonZeroUsize::get);
    }
    let cluster = ClusterSpec { hosts, ..ClusterSpec::default() };
    let is_virtual = matches!(answers, [answer] if is_lone_virtual(&answer.devices));
    let mut table = if reads_table(spec) && !is_virtual {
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
