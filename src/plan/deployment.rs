//! All instances of a job's roles, and one server's plan for those that it has.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::rc::Rc;

use super::placement::{PlacedInstance, place};
use super::{Role, Word};
use crate::host::Host;
use crate::plan::build::{RoleContext, check_logs, plan_part};
use crate::plan::placeholders::Placeholders;
use crate::plan::server::server_at;
use crate::plan::{JobId, Plan, PlanFault, PlanOptions, TableFile};
use crate::table::{RankId, RankTable};
use crate::text::{list, nearest, quoted};

/// One process's placeholders, as other roles see them.
struct ProcessView {
    rank: RankId,
    placeholders: Placeholders,
}

/// An instance that is to run.
pub(crate) struct ChosenInstance<'a> {
    pub role: &'a Role,
    /// The positions of the instance's servers in the job's table.
    pub servers: &'a [usize],
    /// The instance's cut of the job's table.
    pub table: &'a RankTable,
}

pub(crate) struct Deployment<'a> {
    table: &'a RankTable,
    options: &'a PlanOptions,
    job_id: JobId,
    instances: Vec<PlacedInstance>,
    /// Added to each instance's master port, since several instances may have one master address.
    port_offsets: Vec<u16>,
    /// This machine, and its position in the table. Of other servers only the address is known.
    here: Option<(usize, &'a Host)>,
    /// Each role's processes, by the role's position, in the order of instances and ranks.
    views: Vec<OnceCell<Vec<ProcessView>>>,
    /// The placeholders of each role's first process.
    first_placeholders: OnceCell<Rc<BTreeMap<String, Placeholders>>>,
}

impl<'a> Deployment<'a> {
    pub fn new(
        table: &'a RankTable,
        options: &'a PlanOptions,
        here: Option<(usize, &'a Host)>,
    ) -> Result<Self, PlanFault> {
        let instances = place(table, options)?;
        let mut meetings = HashMap::<_, u16>::new();
        let mut port_offsets = Vec::new();
        for instance in &instances {
            let own = &options.roles[instance.role].overrides;
            let profile = own.profile.unwrap_or(options.profile);
            let port = own.master_port.or(options.master_port).unwrap_or(profile.usual_port());
            let count = meetings.entry((leader(instance), port, profile.meets())).or_default();
            *count += u16::from(profile.meets());
            port_offsets.push(count.saturating_sub(1));
        }
        let deployment = Self {
            table,
            options,
            job_id: options.job_id.clone().unwrap_or_else(|| JobId::of_table(table)),
            port_offsets,
            instances,
            here,
            views: options.roles.iter().map(|_| OnceCell::new()).collect(),
            first_placeholders: OnceCell::new(),
        };
        deployment.check_names()?;
        Ok(deployment)
    }

    pub fn chosen(&self) -> impl Iterator<Item = ChosenInstance<'_>> {
        let chosen = self.instances.iter().filter(|instance| self.is_chosen(instance));
        chosen.map(|instance| ChosenInstance {
            role: self.role(instance),
            servers: &instance.servers,
            table: &instance.table,
        })
    }

    /// Finds the mistakes in `values` and in the shares of devices, which every server would find.
    pub fn check(&self) -> Result<(), PlanFault> {
        self.first_placeholders().map(drop)
    }

    pub fn plan(&self, server_index: usize, host: &Host) -> Result<Plan, PlanFault> {
        let mut whole = Plan::empty(
            self.job_id.clone(),
            self.options.profile,
            server_index,
            server_at(self.table, server_index)?.id(),
        );
        for (position, instance) in self.instances.iter().enumerate() {
            let Ok(own_index) = instance.servers.binary_search(&server_index) else { continue };
            if !self.is_chosen(instance) {
                continue;
            }
            let role = self.role(instance);
            let fill = |words: &[Word], own: &Placeholders| self.fill(words, own);
            let role_context = RoleContext {
                others: self.first_placeholders()?,
                fill: Some(&fill),
                ..self.role_context(instance, server_index)
            };
            let options = self.options_of(position);
            let (mut part, _) =
                plan_part(&instance.table, own_index, host, &options, Some(&role_context))
                    .map_err(|fault| role.locate(fault))?;
            for process in &mut part.processes {
                process.spans_servers = instance.servers.len() > 1 && process.instance.is_some();
            }
            whole.add(part);
        }
        let elsewhere = self.chosen().filter(|instance| instance.servers != [server_index]);
        let elsewhere: Vec<&Role> = elsewhere.map(|instance| instance.role).collect();
        for role in &self.options.roles {
            if elsewhere.iter().all(|other| other.name != role.name) {
                whole.whole_roles.push(role.name.clone());
            }
        }
        whole.decides_end = elsewhere.iter().all(|role| !role.ends_job)
            && self
                .chosen()
                .any(|instance| instance.role.ends_job && !instance.role.name.is_empty());
        check_logs(&whole.processes, None)?;
        Ok(whole)
    }

    fn role(&self, instance: &PlacedInstance) -> &'a Role {
        let role = &self.options.roles[instance.role];
        role.revisions.get(&instance.number).unwrap_or(role)
    }

    fn is_chosen(&self, instance: &PlacedInstance) -> bool {
        let name = &self.role(instance).name;
        self.options
            .only_role
            .as_ref()
            .is_none_or(|only| only == name || *only == format!("{name}.{}", instance.number))
    }

    /// Checks that each role which a command or `--role` names exists.
    fn check_names(&self) -> Result<(), PlanFault> {
        let revisions = self.options.roles.iter().flat_map(|role| role.revisions.values());
        for role in self.options.roles.iter().chain(revisions) {
            let commands = [
                ("command", &role.command),
                ("worker-args", &role.worker_args),
                ("wait-for", &role.wait_for),
                ("health", &role.health),
            ];
            for (key, words) in commands {
                for word in words {
                    if let Word::Each { role: name, .. } = word {
                        self.check_role_exists(name).map_err(|fault| role.fault_at(key, fault))?;
                    }
                }
            }
        }
        let Some(only) = &self.options.only_role else { return Ok(()) };
        if self.chosen().next().is_some() {
            return Ok(());
        }
        let name = only.split('.').next().unwrap_or(only);
        self.check_role_exists(name).map_err(|fault| fault.within("--role: "))?;
        let count =
            self.instances.iter().filter(|instance| self.role(instance).name == name).count();
        Err(PlanFault::option(
            format!("--role: there is no instance {}", quoted(only)),
            format!("{name} has instances 0 to {}", count.saturating_sub(1)),
        ))
    }

    fn check_role_exists(&self, name: &str) -> Result<(), PlanFault> {
        let names = self.options.roles.iter().map(|role| role.name.as_str());
        if names.clone().any(|known| known == name) {
            return Ok(());
        }
        let cure = match nearest(name, names.clone()) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("the roles are {}", list(names, 8)),
        };
        Err(PlanFault::option(format!("there is no role {}", quoted(name)), cure))
    }

    fn role_context(&self, instance: &PlacedInstance, server_index: usize) -> RoleContext<'_> {
        RoleContext {
            role: self.role(instance),
            number: instance.number,
            server_index,
            server_count: self.table.servers().len(),
            others: Rc::default(),
            fill: None,
        }
    }

    fn options_of(&self, position: usize) -> PlanOptions {
        let instance = &self.instances[position];
        let role = self.role(instance);
        let mut options = role.options(self.options);
        options.job_id = Some(self.job_id.clone());
        let is_cut = instance.table.rank_count() < self.table.rank_count();
        let has_addresses = !matches!(options.table_file, TableFile::Absent);
        if is_cut && has_addresses {
            options.table_file = TableFile::Written;
        }
        // The job's own master address is that of the server of its rank 0.
        let is_led_as_job = self.table.server_of(RankId(0)) == Some(leader(instance));
        if role.overrides.master_addr.is_some() {
            options.master_ip = None;
        } else if !is_led_as_job || options.master_addr.is_none() {
            options.master_ip = None;
            options.master_addr = None;
            if has_addresses && self.table.servers().len() > 1 && instance.servers.len() == 1 {
                let listed = self.table.servers()[leader(instance)].addresses().next();
                options.master_addr = listed.map(|address| address.to_string());
            }
        }
        let port = options.master_port.unwrap_or(options.profile.usual_port());
        options.master_port = Some(port.saturating_add(self.port_offsets[position]));
        options
    }

    fn views_on(&self, position: usize, own_index: usize) -> Result<Vec<ProcessView>, PlanFault> {
        let instance = &self.instances[position];
        let server_index = instance.servers[own_index];
        // Settings that may refer to other roles are left out, and so are those of this launch alone.
        let mut options = PlanOptions {
            chdir: None,
            log_name: None,
            bind_cpus: false,
            only_rank: None,
            skip_ranks: Vec::new(),
            ..self.options_of(position)
        };
        options.env.clear();
        let unseen = Host::unseen(self.table.servers()[server_index].addresses().next());
        let host = match self.here {
            Some((index, host)) if index == server_index => host,
            _ => {
                options.host_ip = None;
                options.sourced = None;
                options.inherited.clear();
                &unseen
            }
        };
        let role_context = self.role_context(instance, server_index);
        let (plan, all) =
            plan_part(&instance.table, own_index, host, &options, Some(&role_context))
                .map_err(|fault| role_context.role.locate(fault))?;
        let mut views = Vec::new();
        for (process, mut placeholders) in plan.processes.iter().zip(all) {
            let Some(rank) = process.rank else { continue };
            if self.here.is_some_and(|(index, _)| index != server_index) {
                let fault = PlanFault::address(
                    "only the server of that process knows the value",
                    "use HOST_IP instead",
                );
                placeholders.set_fault("HOST_IFNAME", fault.clone());
                placeholders.set_fault("HOST_NAME", fault);
            }
            views.push(ProcessView { rank, placeholders });
        }
        Ok(views)
    }

    fn first_placeholders(&self) -> Result<Rc<BTreeMap<String, Placeholders>>, PlanFault> {
        if let Some(first_placeholders) = self.first_placeholders.get() {
            return Ok(Rc::clone(first_placeholders));
        }
        let mut first_placeholders = BTreeMap::new();
        for (position, instance) in
            self.instances.iter().enumerate().filter(|(_, instance)| instance.number == 0)
        {
            let own_index = instance.table.server_of(RankId(0)).unwrap_or(0);
            let first =
                self.views_on(position, own_index)?.into_iter().min_by_key(|view| view.rank);
            first_placeholders
                .extend(first.map(|view| (self.role(instance).name.clone(), view.placeholders)));
        }
        Ok(Rc::clone(self.first_placeholders.get_or_init(|| Rc::new(first_placeholders))))
    }

    fn views_of(&self, name: &str) -> Result<&[ProcessView], PlanFault> {
        let role = self.options.roles.iter().position(|role| role.name == name).unwrap_or(0);
        if let Some(views) = self.views[role].get() {
            return Ok(views);
        }
        let mut all = Vec::new();
        for (position, instance) in
            self.instances.iter().enumerate().filter(|(_, instance)| instance.role == role)
        {
            let first = all.len();
            for own_index in 0..instance.servers.len() {
                all.extend(self.views_on(position, own_index)?);
            }
            all[first..].sort_by_key(|view: &ProcessView| view.rank);
        }
        let first_placeholders = self.first_placeholders()?;
        for view in &mut all {
            view.placeholders.others = Rc::clone(&first_placeholders);
        }
        Ok(self.views[role].get_or_init(|| all))
    }

    fn fill(&self, words: &[Word], own: &Placeholders) -> Result<Vec<OsString>, PlanFault> {
        let mut filled = Vec::new();
        for word in words {
            match word {
                Word::Text(text) => filled.push(own.fill(text)?),
                Word::Each { role, is_of_leaders, args } => {
                    let views = self
                        .views_of(role)?
                        .iter()
                        .filter(|view| !is_of_leaders || view.rank == RankId(0));
                    for (view, text) in itertools::iproduct!(views, args) {
                        filled.push(view.placeholders.fill(text)?);
                    }
                }
            }
        }
        Ok(filled)
    }
}

/// The server that has the instance's rank 0, by its position in the job's table.
fn leader(instance: &PlacedInstance) -> usize {
    instance.servers[instance.table.server_of(RankId(0)).unwrap_or(0)]
}
