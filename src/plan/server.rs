//! Which entry of the table is this machine?

use std::net::IpAddr;

use super::{Environment, PlanError, engines};
use crate::event::Remark;
use crate::host::Host;
use crate::table::{Form, RankTable, Server, parse_address};
use crate::text::{brief, count, list, quoted};

/// Variables in which a platform names the pod or the host, the most exact first.
const NAME_VARIABLES: &[&str] = &["MA_CURRENT_INSTANCE_NAME", "POD_UID", "MIES_CONTAINER_IP"];
const HOST_ADDRESS_VARIABLES: &[&str] = &["XDL_IP", "MA_CURRENT_HOST_IP", "HOST_IP"];

/// A server, and how it was told from the others.
pub(crate) struct Identity {
    pub index: usize,
    pub reason: String,
}

/// The index of this machine's entry: the only one, else the one with this machine's address or
/// name, else the one at the index that Slurm, MPI or Kubernetes gives. Loopback addresses never
/// identify a machine.
///
/// ```
/// use ranktable::{ClusterSpec, Environment, Host, find_server, generate};
///
/// let table = generate(&ClusterSpec::example(4, 8))?;
/// let environment = Environment::from([("SLURM_NODEID".into(), "2".into())]);
/// assert_eq!(find_server(&table, &Host::default(), &environment, None)?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn find_server(
    table: &RankTable,
    host: &Host,
    environment: &Environment,
    host_ip: Option<IpAddr>,
) -> Result<usize, PlanError> {
    Identity::find(table, host, environment, host_ip).map(|identity| identity.index)
}

impl Identity {
    pub fn find(
        table: &RankTable,
        host: &Host,
        environment: &Environment,
        host_ip: Option<IpAddr>,
    ) -> Result<Self, PlanError> {
        if table.servers.len() == 1 {
            return Ok(Self { index: 0, reason: "it is the only one".to_owned() });
        }
        let matched = identify(table, host, environment, host_ip);
        let engine = by_engine(table, host, environment);
        match (matched, engine) {
            // A device's address belongs to its machine, so the address outranks the engine.
            (Ok(Some(found)), Ok(Some(other))) if other.index != found.index => {
                Ok(Self { reason: format!("{}, although {}", found.reason, other.reason), ..found })
            }
            (Ok(Some(found)), _) | (_, Ok(Some(found))) => Ok(found),
            (Err(error), _) | (_, Err(error)) => Err(error),
            (Ok(None), Ok(None)) => Err(PlanError::Server(format!(
                "the table has {}, and none has this machine's address or name; pass --server-index with one of: {}",
                count(table.servers.len(), "server"),
                candidates(table, 0..table.servers.len())
            ))),
        }
    }
}

/// The one server with this machine's address or name, if there is any.
pub(crate) fn identify(
    table: &RankTable,
    host: &Host,
    environment: &Environment,
    host_ip: Option<IpAddr>,
) -> Result<Option<Identity>, PlanError> {
    if table.form == Form::V2_0 {
        return Ok(None);
    }
    let variables = |names: &'static [&str]| {
        names.iter().filter_map(|name| {
            Some((environment.get(*name)?.to_str()?.to_owned(), format!("${name}")))
        })
    };
    let given = host_ip.map(|address| (address.to_string(), "--host-ip".to_owned()));
    let mut clues: Vec<(Vec<String>, String)> = given
        .into_iter()
        .chain(variables(NAME_VARIABLES))
        .chain(variables(HOST_ADDRESS_VARIABLES))
        .map(|(value, source)| (vec![value], source))
        .collect();
    let local = host.interfaces.iter().filter(|interface| !interface.name.starts_with("docker"));
    clues.push((
        local.map(|interface| interface.address.to_string()).collect(),
        "an address of this machine".to_owned(),
    ));
    let short_name = host.name.split('.').next().unwrap_or_default().to_owned();
    clues.push((vec![host.name.clone(), short_name], "this machine's name".to_owned()));
    clues.extend(variables(&["SLURMD_NODENAME"]).map(|(value, source)| (vec![value], source)));

    // Two pods on a host share its address, so a clue that fits several narrows the field for the
    // next.
    let mut field: Vec<usize> = (0..table.servers.len()).collect();
    let mut doubt = None;
    for (values, source) in clues {
        let is_given = source == "--host-ip";
        let values: Vec<Trait> =
            values.iter().filter_map(|value| Trait::new(value, is_given)).collect();
        let fits = |index: &usize| values.iter().any(|clue| clue.fits(&table.servers[*index]));
        match field.iter().copied().filter(fits).collect::<Vec<_>>()[..] {
            [] if is_given
                && table.servers.iter().all(|server| server.addresses().next().is_some()) =>
            {
                let all = candidates(table, field);
                return Err(PlanError::Server(format!(
                    "no server has the address given to --host-ip; the table has: {all}"
                )));
            }
            [] => {}
            [index] => return Ok(Some(Identity { index, reason: format!("it matches {source}") })),
            ref several => (field, doubt) = (several.to_vec(), Some(source)),
        }
    }
    doubt.map_or(Ok(None), |source| {
        let several = candidates(table, field);
        Err(PlanError::Server(format!(
            "several servers match {source}; pass --server-index with one of: {several}"
        )))
    })
}

enum Trait<'a> {
    Address(IpAddr),
    Name(&'a str),
}

impl<'a> Trait<'a> {
    fn new(value: &'a str, may_be_loopback: bool) -> Option<Self> {
        match parse_address(value) {
            Some(address) => {
                (may_be_loopback || !address.is_loopback()).then_some(Self::Address(address))
            }
            None => (!value.is_empty() && value != "localhost").then_some(Self::Name(value)),
        }
    }

    fn fits(&self, server: &Server) -> bool {
        match self {
            Self::Address(address) => server.addresses().any(|own| own == *address),
            Self::Name(name) => {
                let id = server.id.trim();
                let short_id =
                    id.split('.').next().filter(|_| parse_address(id).is_none()).unwrap_or(id);
                id.eq_ignore_ascii_case(name)
                    || short_id.eq_ignore_ascii_case(name)
                    || server.pod_names.iter().any(|pod| pod == name)
            }
        }
    }
}

fn by_engine(
    table: &RankTable,
    host: &Host,
    environment: &Environment,
) -> Result<Option<Identity>, PlanError> {
    let place = engines::place(environment, &host.name, table.servers.len())?;
    Ok(place.map(|(index, reason)| Identity { index, reason }))
}

pub(crate) fn server_by_id(table: &RankTable, id: &str) -> Result<usize, PlanError> {
    table.servers.iter().position(|server| server.id == id).ok_or_else(|| {
        let all = candidates(table, 0..table.servers.len());
        PlanError::Server(format!("no server has the id {}; the table has: {all}", quoted(id)))
    })
}

pub(crate) fn server_at(table: &RankTable, index: usize) -> Result<&Server, PlanError> {
    table.servers.get(index).ok_or_else(|| {
        let (servers, last) = (count(table.servers.len(), "server"), table.servers.len() - 1);
        let choices = if last == 0 { "0".to_owned() } else { format!("0 to {last}") };
        PlanError::Server(format!(
            "server index {index} is out of range: the job has {servers}, so pass --server-index {choices}"
        ))
    })
}

fn candidates(table: &RankTable, indices: impl IntoIterator<Item = usize>) -> String {
    list(
        indices.into_iter().map(|index| format!("{index} ({})", brief(&table.servers[index].id))),
        8,
    )
}

/// What the user has said about which server this is.
pub(crate) struct ServerChoice<'a> {
    pub index: Option<usize>,
    pub id: Option<&'a str>,
    pub host_ip: Option<IpAddr>,
}

impl ServerChoice<'_> {
    /// The server that is named, else the one that this machine turns out to be.
    pub fn resolve(
        &self,
        table: &RankTable,
        host: &Host,
        environment: &Environment,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<usize, PlanError> {
        if let Some(id) = self.id {
            return server_by_id(table, id);
        }
        if let Some(index) = self.index {
            return server_at(table, index).map(|_| index);
        }
        let Identity { index, reason } = Identity::find(table, host, environment, self.host_ip)?;
        if table.servers().len() > 1 {
            let id = brief(table.servers()[index].id());
            remark(Remark::Note(format!("this is server {index} ({id}): {reason}")));
        }
        Ok(index)
    }
}
