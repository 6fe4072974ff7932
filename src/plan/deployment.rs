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
use crate::plan::{JobId, Plan, PlanError, PlanOptions, TableFile};
use crate::table::{RankId, RankTable};
use crate::text::{list, nearest, quoted};

/// One process's placeholders, as other roles see them.
struct View {
    rank: RankId,
    placeholders: Placeholders,
}

pub(crate) struct Deployment<'a> {
    table: &'a RankTable,
    options: &'a PlanOptions,
    job_id: JobId,
    instances: Vec<PlacedInstance>,
    /// Added to each one's meeting port, since several may meet on one server.
    port_offsets: Vec<u16>,
    /// The only server of which more than its address is known.
    here: Option<(usize, &'a Host)>,
    /// By the role's position, in the order of instances and ranks.
    views: Vec<OnceCell<Vec<View>>>,
    /// Of each role's first process.
    firsts: OnceCell<Rc<BTreeMap<String, Placeholders>>>,
}

impl<'a> Deployment<'a> {
    pub fn new(
        table: &'a RankTable,
        options: &'a PlanOptions,
        here: Option<(usize, &'a Host)>,
    ) -> Result<Self, PlanError> {
        let instances = place(table, options)?;
        let mut meetings = HashMap::<_, u16>::new();
        let port_offsets = instances.iter().map(|instance| {
            let role = &options.roles[instance.role];
            let profile = role.profile.unwrap_or(options.profile);
            let port = role.master_port.or(options.master_port).unwrap_or(profile.usual_port());
            let earlier = meetings.entry((leader(instance), port, profile.meets())).or_default();
            *earlier += u16::from(profile.meets());
            earlier.saturating_sub(1)
        });
        let deployment = Self {
            table,
            options,
            job_id: options.job_id.clone().unwrap_or_else(|| JobId::of_table(table)),
            port_offsets: port_offsets.collect(),
            instances,
            here,
            views: options.roles.iter().map(|_| OnceCell::new()).collect(),
            firsts: OnceCell::new(),
        };
        deployment.check_names()?;
        Ok(deployment)
    }

    /// Each instance that is to run: its role, its servers and its table.
    pub fn chosen(&self) -> impl Iterator<Item = (&Role, &[usize], &RankTable)> {
        let chosen = self.instances.iter().filter(|instance| self.is_chosen(instance));
        chosen.map(|instance| (self.role(instance), &instance.servers[..], &instance.table))
    }

    /// Finds the mistakes in `values` and in the shares of devices, which every server would find.
    pub fn check(&self) -> Result<(), PlanError> {
        self.firsts().map(drop)
    }

    pub fn plan(&self, server_index: usize, host: &Host) -> Result<Plan, PlanError> {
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
            let fill = |key: &str, words: &[Word], own: &Placeholders| {
                self.fill(words, own).map_err(|error| role.fault(key, error))
            };
            let casting = RoleContext {
                others: self.firsts()?,
                fill: Some(&fill),
                ..self.casting(instance, server_index)
            };
            let options = self.options_of(position);
            let (part, _) = plan_part(&instance.table, own_index, host, &options, Some(&casting))
                .map_err(|error| role.blame(error))?;
            whole.add(part);
        }
        check_logs(&whole.processes, None)?;
        Ok(whole)
    }

    fn role(&self, instance: &PlacedInstance) -> &'a Role {
        &self.options.roles[instance.role]
    }

    fn is_chosen(&self, instance: &PlacedInstance) -> bool {
        let name = &self.role(instance).name;
        self.options
            .only_role
            .as_ref()
            .is_none_or(|only| only == name || *only == format!("{name}.{}", instance.number))
    }

    fn check_names(&self) -> Result<(), PlanError> {
        let names = || self.options.roles.iter().map(|role| role.name.as_str());
        let unknown = |name: &str| {
            let hint = nearest(name, names())
                .map_or(format!("there are {}", list(names(), 8)), |meant| {
                    format!("did you mean {meant}?")
                });
            format!("there is no role {}; {hint}", quoted(name))
        };
        for role in &self.options.roles {
            for (key, words) in [
                ("command", &role.command),
                ("worker-args", &role.worker_args),
                ("wait-for", &role.wait_for),
            ] {
                let mut listed = words.iter().filter_map(|word| {
                    if let Word::Each { role, .. } = word { Some(role) } else { None }
                });
                if let Some(name) = listed.find(|listed| names().all(|name| name != *listed)) {
                    return Err(role.fault(key, unknown(name)));
                }
            }
        }
        let Some(only) = self.options.only_role.as_ref().filter(|_| self.chosen().next().is_none())
        else {
            return Ok(());
        };
        let name = only.split('.').next().unwrap_or(only);
        let count =
            self.instances.iter().filter(|instance| self.role(instance).name == name).count();
        Err(PlanError::Option(match count {
            0 => format!("--role: {}", unknown(name)),
            _ => format!(
                "--role: there is no instance {}; {name} has 0 to {}",
                quoted(only),
                count - 1
            ),
        }))
    }

    fn casting(&self, instance: &PlacedInstance, server_index: usize) -> RoleContext<'_> {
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
        // The job's own meeting point is on the server of its rank 0.
        let is_led_as_job = self.table.server_of(RankId(0)) == Some(leader(instance));
        let of_job = options.master_addr.take().filter(|_| is_led_as_job);
        let listed = self.table.servers()[leader(instance)].addresses().next();
        let listed = listed.filter(|_| {
            has_addresses && self.table.servers().len() > 1 && instance.servers.len() == 1
        });
        options.master_ip.take_if(|_| role.master_addr.is_some() || of_job.is_none());
        options.master_addr =
            role.master_addr.clone().or(of_job).or(listed.map(|address| address.to_string()));
        let port = options.master_port.unwrap_or(options.profile.usual_port());
        options.master_port = Some(port.saturating_add(self.port_offsets[position]));
        options
    }

    fn views_on(&self, position: usize, own_index: usize) -> Result<Vec<View>, PlanError> {
        let instance = &self.instances[position];
        let server_index = instance.servers[own_index];
        // What may refer to other roles is left out, and so are this server's own circumstances.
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
                (options.host_ip, options.sourced) = (None, None);
                options.inherited.clear();
                &unseen
            }
        };
        let casting = self.casting(instance, server_index);
        let (plan, all) = plan_part(&instance.table, own_index, host, &options, Some(&casting))
            .map_err(|error| casting.role.blame(error))?;
        let views = plan.processes.iter().zip(all).filter_map(|(process, mut placeholders)| {
            if self.here.is_some_and(|(index, _)| index != server_index) {
                for name in ["HOST_IFNAME", "HOST_NAME"] {
                    placeholders.try_set(
                        name,
                        Err::<String, _>(PlanError::Address(
                            "only that server knows it".to_owned(),
                        )),
                    );
                }
            }
            Some(View { rank: process.rank?, placeholders })
        });
        Ok(views.collect())
    }

    fn firsts(&self) -> Result<Rc<BTreeMap<String, Placeholders>>, PlanError> {
        if let Some(firsts) = self.firsts.get() {
            return Ok(Rc::clone(firsts));
        }
        let mut firsts = BTreeMap::new();
        for (position, instance) in
            self.instances.iter().enumerate().filter(|(_, instance)| instance.number == 0)
        {
            let own_index = instance.table.server_of(RankId(0)).unwrap_or(0);
            let first =
                self.views_on(position, own_index)?.into_iter().min_by_key(|view| view.rank);
            firsts.extend(first.map(|view| (self.role(instance).name.clone(), view.placeholders)));
        }
        Ok(Rc::clone(self.firsts.get_or_init(|| Rc::new(firsts))))
    }

    fn views_of(&self, name: &str) -> Result<&[View], PlanError> {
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
            all[first..].sort_by_key(|view: &View| view.rank);
        }
        let firsts = self.firsts()?;
        all.iter_mut().for_each(|view| view.placeholders.others = Rc::clone(&firsts));
        Ok(self.views[role].get_or_init(|| all))
    }

    fn fill(&self, words: &[Word], own: &Placeholders) -> Result<Vec<OsString>, PlanError> {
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

/// The position in the job's table of the server of its rank 0.
fn leader(instance: &PlacedInstance) -> usize {
    instance.servers[instance.table.server_of(RankId(0)).unwrap_or(0)]
}

impl Role {
    pub fn options(&self, job: &PlanOptions) -> PlanOptions {
        let mut options = PlanOptions { roles: Vec::new(), ..job.clone() };
        options.profile = self.profile.unwrap_or(job.profile);
        options.devices_per_process = self.devices_per_process.unwrap_or(job.devices_per_process);
        options.env.extend(self.env.iter().cloned());
        options.chdir = self.chdir.clone().or(options.chdir);
        options.log_dir = self.log_dir.clone().or(options.log_dir);
        options.log_name = self.log_name.clone().or(options.log_name);
        options.master_port = self.master_port.or(job.master_port);
        options.physical_ids = self.physical_ids.unwrap_or(job.physical_ids);
        options.bind_cpus = self.bind_cpus.unwrap_or(job.bind_cpus);
        options.batch_per_device = self.batch_per_device.or(job.batch_per_device);
        options.samples_per_epoch = self.samples_per_epoch.or(job.samples_per_epoch);
        options.work_path = self.work_path.clone().or(options.work_path);
        options.cache_path = self.cache_path.clone().or(options.cache_path);
        options.dump_graph = self.dump_graph.clone().or(options.dump_graph);
        options.max_restarts = self.max_restarts.max(job.max_restarts);
        if let Some((environment, limits)) = self.sourced.clone() {
            (options.sourced, options.limits) = (Some(environment), limits);
        }
        options
    }

    /// Gives an error the role's line, unless it has a line already.
    fn blame(&self, error: PlanError) -> PlanError {
        let message = error.to_string();
        let file = self.places.values().next().and_then(|place| Some(place.rsplit_once(':')?.0));
        match error {
            PlanError::Option(_) if !file.is_some_and(|file| message.starts_with(file)) => {
                let key = if message.contains("devices-per-process") {
                    "devices-per-process"
                } else {
                    ""
                };
                self.fault(key, message)
            }
            other => other,
        }
    }
}
