//! Which entry of the table is this machine?

use std::net::IpAddr;

use super::{Environment, PlanError, PlanFault, engines};
use crate::event::Remark;
use crate::host::Host;
use crate::table::{Form, RankTable, Server, parse_address};
use crate::text::{brief, count, list, quoted};

/// Variables in which a platform names the pod or the host, the most exact first.
const NAME_VARIABLES: &[&str] = &["MA_CURRENT_INSTANCE_NAME", "POD_UID", "MIES_CONTAINER_IP"];
const HOST_ADDRESS_VARIABLES: &[&str] = &["XDL_IP", "MA_CURRENT_HOST_IP", "HOST_IP"];

/// A server, and the reason why it is this machine.
pub(crate) struct Identity {
    pub index: usize,
    pub reason: String,
}

/// Finds this machine among the table's servers, and returns its index.
///
/// If the table has one server, that server is this machine. Otherwise the function looks for the
/// server with this machine's address or name. If no server matches, it uses the index that Slurm,
/// MPI or Kubernetes has set. A loopback address identifies a machine only if it is passed as
/// `host_ip`.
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
    Ok(Identity::find(table, host, environment, host_ip)?.index)
}

impl Identity {
    pub fn find(
        table: &RankTable,
        host: &Host,
        environment: &Environment,
        host_ip: Option<IpAddr>,
    ) -> Result<Self, PlanFault> {
        if table.servers.len() == 1 {
            return Ok(Self { index: 0, reason: "it is the only server".to_owned() });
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
            (Ok(None), Ok(None)) => Err(PlanFault::server(
                format!(
                    "the table has {}, and no server has this machine's address or name",
                    count(table.servers.len(), "server")
                ),
                format!(
                    "pass --server-index with one of: {}",
                    candidates(table, 0..table.servers.len())
                ),
            )),
        }
    }
}

/// The one server with this machine's address or name, if there is any.
pub(crate) fn identify(
    table: &RankTable,
    host: &Host,
    environment: &Environment,
    host_ip: Option<IpAddr>,
) -> Result<Option<Identity>, PlanFault> {
    if table.form == Form::V2_0 {
        return Ok(None);
    }
    // Two pods on a host share its address, so a clue that fits several servers only narrows the
    // choice for the next clue.
    let mut remaining: Vec<usize> = (0..table.servers.len()).collect();
    let mut ambiguous_source = None;
    for Clue { values, source } in clues(host, environment, host_ip) {
        let is_given = source == "--host-ip";
        let values: Vec<ServerMark> =
            values.iter().filter_map(|value| ServerMark::new(value, is_given)).collect();
        let fits = |index: &usize| values.iter().any(|clue| clue.fits(&table.servers[*index]));
        let matching: Vec<usize> = remaining.iter().copied().filter(fits).collect();
        if let [index] = matching[..] {
            return Ok(Some(Identity { index, reason: format!("it matches {source}") }));
        }
        if !matching.is_empty() {
            remaining = matching;
            ambiguous_source = Some(source);
        } else if is_given && table.servers.iter().all(|server| server.addresses().next().is_some())
        {
            let all = candidates(table, remaining);
            let problem =
                format!("no server has the address given to --host-ip; the table has: {all}");
            return Err(PlanFault::server(problem, "pass one of those addresses"));
        }
    }
    let Some(source) = ambiguous_source else { return Ok(None) };
    Err(PlanFault::server(
        format!("several servers match {source}"),
        format!("pass --server-index with one of: {}", candidates(table, remaining)),
    ))
}

/// Names or addresses of this machine, and where they come from.
struct Clue {
    values: Vec<String>,
    source: String,
}

/// All that may tell which server this machine is, the most exact first.
fn clues(host: &Host, environment: &Environment, host_ip: Option<IpAddr>) -> Vec<Clue> {
    let mut clues = Vec::new();
    if let Some(address) = host_ip {
        clues.push(Clue { values: vec![address.to_string()], source: "--host-ip".to_owned() });
    }
    let variables = NAME_VARIABLES.iter().chain(HOST_ADDRESS_VARIABLES);
    clues.extend(variables.filter_map(|name| variable_clue(name, environment)));
    let local = host.interfaces.iter().filter(|interface| !interface.name.starts_with("docker"));
    let addresses = local.map(|interface| interface.address.to_string()).collect();
    clues.push(Clue { values: addresses, source: "an address of this machine".to_owned() });
    let short_name = host.name.split('.').next().unwrap_or_default().to_owned();
    let names = vec![host.name.clone(), short_name];
    clues.push(Clue { values: names, source: "this machine's name".to_owned() });
    clues.extend(variable_clue("SLURMD_NODENAME", environment));
    clues
}

fn variable_clue(name: &str, environment: &Environment) -> Option<Clue> {
    let value = environment.get(name)?.to_str()?;
    Some(Clue { values: vec![value.to_owned()], source: format!("${name}") })
}

/// An address or a name by which a table may list a server.
enum ServerMark<'a> {
    Address(IpAddr),
    Name(&'a str),
}

impl<'a> ServerMark<'a> {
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
                let is_address = parse_address(id).is_some();
                let short_id = if is_address { id } else { id.split('.').next().unwrap_or(id) };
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
) -> Result<Option<Identity>, PlanFault> {
    let place = engines::place(environment, &host.name, table.servers.len())?;
    Ok(place.map(|(index, reason)| Identity { index, reason }))
}

fn server_by_id(table: &RankTable, id: &str) -> Result<usize, PlanFault> {
    table.servers.iter().position(|server| server.id == id).ok_or_else(|| {
        let all = candidates(table, 0..table.servers.len());
        let problem = format!("no server has the id {}; the table has: {all}", quoted(id));
        PlanFault::server(problem, "pass one of those ids")
    })
}

pub(crate) fn server_at(table: &RankTable, index: usize) -> Result<&Server, PlanFault> {
    table.servers.get(index).ok_or_else(|| {
        let servers = count(table.servers.len(), "server");
        let cure = match table.servers.len() {
            0 | 1 => "pass --server-index 0".to_owned(),
            size => format!("pass a --server-index from 0 to {}", size - 1),
        };
        PlanFault::server(
            format!("server index {index} is out of range: the job has {servers}"),
            cure,
        )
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
    pub fn find(
        &self,
        table: &RankTable,
        host: &Host,
        environment: &Environment,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<usize, PlanFault> {
        if let Some(id) = self.id {
            return server_by_id(table, id);
        }
        if let Some(index) = self.index {
            return server_at(table, index).map(|_| index);
        }
        let Identity { index, reason } = Identity::find(table, host, environment, self.host_ip)?;
        log::debug!("this machine is server {index}: {reason}");
        if table.servers().len() > 1 {
            let id = brief(table.servers()[index].id());
            remark(Remark::Note(format!("this is server {index} ({id}): {reason}")));
        }
        Ok(index)
    }
}
