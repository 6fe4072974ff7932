//! What a server decides about its instances in one attempt, with no clock, I/O or process.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::control::ControlAction;
use super::instance_control::{
    InstanceControl, InstanceInput, InstanceOrder, InstanceRules, fatal_cause,
};
use crate::event::{
    EventKind, InstanceNews, InstanceState, InstanceStatus, JobCause, ServerReport,
};
use crate::table::RoleInstance;

/// What a server's plan says of the job's roles.
#[derive(Debug, Clone, Default)]
pub(crate) struct ServerRoles {
    pub server: usize,
    pub instances: BTreeMap<RoleInstance, InstanceRules>,
    /// The roles that have no process on another server.
    pub whole_roles: BTreeSet<String>,
    /// Whether the job has roles that end it, and all their processes are on this server.
    pub decides_end: bool,
}

#[derive(Default)]
pub(super) struct ServerInstances {
    roles: ServerRoles,
    parts: BTreeMap<RoleInstance, Part>,
    /// The instances that lie wholly on this server.
    controls: BTreeMap<RoleInstance, InstanceControl>,
    pub actions: Vec<ControlAction>,
}

/// This server's processes of one instance.
struct Part {
    restarts: u32,
    state: PartState,
    /// Why this run has ended here, if it has.
    end: Option<JobCause>,
}

#[derive(PartialEq)]
enum PartState {
    Running,
    Stopping,
    Stopped,
}

impl ServerRoles {
    pub fn has_only_services(&self) -> bool {
        !self.instances.is_empty() && self.instances.values().all(|rules| rules.is_service)
    }

    pub fn has_restarts(&self) -> bool {
        self.instances.values().any(|rules| rules.max_restarts > 0)
    }
}

impl ServerInstances {
    /// Begins an attempt, or this server's return to an attempt, from what the coordinator knows.
    pub fn new(
        now: SystemTime,
        roles: &ServerRoles,
        known: &[(RoleInstance, InstanceStatus)],
    ) -> Self {
        let mut instances = Self { roles: roles.clone(), ..Self::default() };
        for (name, rules) in &roles.instances {
            let found = known.iter().find(|(own, _)| own == name);
            let mut status = found.map(|(_, status)| status.clone()).unwrap_or_default();
            if !rules.spans_servers {
                let mut control = InstanceControl::new(*rules, [roles.server].into(), status);
                control.step(now, InstanceInput::Tick);
                status = control.status().clone();
                instances.controls.insert(name.clone(), control);
                instances.report(name, EventKind::InstanceChanged(status.clone()));
            }
            let mut part = Part { restarts: status.restarts, state: PartState::Stopped, end: None };
            if status.state.is_up() {
                part.state = PartState::Running;
            } else if status.state == InstanceState::Succeeded {
                part.end = Some(JobCause::Succeeded);
            } else {
                part.end = status.cause.or(Some(JobCause::CoordinatorLost));
            }
            instances.parts.insert(name.clone(), part);
        }
        instances
    }

    /// The instances that are to run, each with its count of restarts.
    pub fn running(&self) -> BTreeMap<RoleInstance, u32> {
        let running = self.parts.iter().filter(|(_, part)| part.state == PartState::Running);
        running.map(|(name, part)| (name.clone(), part.restarts)).collect()
    }

    pub fn take_news(&mut self, now: SystemTime, name: &RoleInstance, news: InstanceNews) {
        let Some(part) = self.parts.get_mut(name) else { return };
        match &news {
            InstanceNews::Failed(cause) => {
                part.state = PartState::Stopping;
                part.end = Some(cause.clone());
            }
            InstanceNews::Succeeded => part.end = Some(JobCause::Succeeded),
            InstanceNews::Stopped => part.state = PartState::Stopped,
            _ => {}
        }
        let restarts = part.restarts;
        if self.controls.contains_key(name) {
            self.step(now, name, InstanceInput::News { server: self.roles.server, restarts, news });
        } else {
            self.report(name, EventKind::Report(ServerReport::Instance { restarts, news }));
        }
    }

    /// Gives an input to an instance that lies wholly on this server.
    pub fn step(&mut self, now: SystemTime, name: &RoleInstance, input: InstanceInput) {
        let Some(control) = self.controls.get_mut(name) else { return };
        let before = control.order();
        let events = control.step(now, input);
        let order = control.order();
        for kind in events {
            self.report(name, kind);
        }
        if order != before {
            self.obey(name, order);
        }
    }

    pub fn obey(&mut self, name: &RoleInstance, order: InstanceOrder) {
        let Some(part) = self.parts.get_mut(name) else { return };
        let instance = name.clone();
        match order {
            InstanceOrder::Run { restarts } => {
                if part.state == PartState::Stopped && restarts > part.restarts {
                    *part = Part { restarts, state: PartState::Running, end: None };
                    self.actions.push(ControlAction::StartInstance { instance, restarts });
                }
            }
            InstanceOrder::Halt { restarts, .. } if restarts < part.restarts => {}
            InstanceOrder::Halt { restarts, should_save_stacks } => {
                // The order to start this run may have been lost.
                part.restarts = restarts;
                if part.state == PartState::Running {
                    part.state = PartState::Stopping;
                    part.end = Some(JobCause::CoordinatorLost);
                    self.actions.push(ControlAction::HaltInstance { instance, should_save_stacks });
                } else if part.state == PartState::Stopped {
                    let report = ServerReport::Instance { restarts, news: InstanceNews::Stopped };
                    self.report(name, EventKind::Report(report));
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<SystemTime> {
        self.controls.values().filter_map(InstanceControl::deadline).min()
    }

    pub fn start_due(&mut self, now: SystemTime) {
        let is_due = |control: &InstanceControl| control.deadline().is_some_and(|at| at <= now);
        let due = self.controls.iter().filter(|(_, control)| is_due(control));
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.step(now, &name, InstanceInput::Tick);
        }
    }

    /// How the whole job ends, if this server can tell by itself.
    pub fn verdict(&self) -> Option<JobCause> {
        for (name, control) in &self.controls {
            if control.state() == InstanceState::Down
                && !self.roles.whole_roles.contains(&name.role)
            {
                continue;
            }
            let role = self.controls.iter().filter(|(own, _)| own.role == name.role);
            if let Some(cause) = fatal_cause(control, role.map(|(_, own)| own)) {
                return Some(cause);
            }
        }
        let mut deciders = self.controls.values().filter(|control| !control.rules.is_service);
        let is_done = deciders.all(|control| control.state() == InstanceState::Succeeded);
        (self.roles.decides_end && is_done).then_some(JobCause::Succeeded)
    }

    /// Why nothing runs here, if only a coordinator could change that.
    pub fn idle_cause(&self) -> Option<JobCause> {
        let is_restarting =
            |control: &InstanceControl| control.state() == InstanceState::Restarting;
        if self.controls.values().any(is_restarting) {
            return None;
        }
        let ends: Vec<_> =
            self.parts.values().map(|part| part.end.as_ref()).collect::<Option<_>>()?;
        let failure = ends.into_iter().find(|cause| **cause != JobCause::Succeeded).cloned();
        // Without restarts, an attempt whose ranks have succeeded ends by itself.
        failure.or(self.roles.has_restarts().then_some(JobCause::Succeeded))
    }

    fn report(&mut self, name: &RoleInstance, kind: EventKind) {
        self.actions.push(ControlAction::ReportInstance(name.clone(), kind));
    }
}
