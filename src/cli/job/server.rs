//! Which server, and for `exec` which rank, this command stands for.

use std::net::IpAddr;

use super::{JobArgs, Scope};
use crate::cli::Refusal;
use crate::cli::output;
use crate::plan::{
    Identity, identify, process_count, ranks_on, server_at, server_by_id, server_of_rank,
};
use crate::text::{brief, count};
use crate::{Environment, Host, PlanOptions, RankId, RankTable};

/// How an engine that starts every rank itself tells a process which one it is.
struct Engine {
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    is_mpi: bool,
}

/// MPI comes first, since `mpirun` inside a Slurm job leaves the batch step's variables in place.
const ENGINES: [Engine; 3] = [
    Engine {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        is_mpi: true,
    },
    Engine { rank: "PMI_RANK", size: "PMI_SIZE", local_rank: "MPI_LOCALRANKID", is_mpi: true },
    Engine {
        rank: "SLURM_PROCID",
        size: "SLURM_NTASKS",
        local_rank: "SLURM_LOCALID",
        is_mpi: false,
    },
];

/// Returns the server's index, and narrows `options` to the rank, if there is one.
pub(super) fn choose(
    args: &JobArgs,
    scope: Scope,
    table: &RankTable,
    host: &Host,
    options: &mut PlanOptions,
) -> Result<usize, Refusal> {
    options.only_rank = match scope {
        Scope::Server => None,
        Scope::Rank(rank) => Some(rank),
        Scope::EngineRank => Some(engine_rank(table, host, options)?),
    };
    match options.only_rank.filter(|_| args.server_index.is_none() && args.server_id.is_none()) {
        Some(rank) => Ok(server_of_rank(table, options.share(), rank)?),
        None => this_server(
            args.server_index,
            args.server_id.as_deref(),
            args.host_ip,
            table,
            host,
            &options.inherited,
        ),
    }
}

/// The server that the flags name, else the one that this machine turns out to be.
pub(in crate::cli) fn this_server(
    index: Option<usize>,
    id: Option<&str>,
    host_ip: Option<IpAddr>,
    table: &RankTable,
    host: &Host,
    environment: &Environment,
) -> Result<usize, Refusal> {
    if let Some(index) = id.map(|id| server_by_id(table, id)).transpose()?.or(index) {
        return Ok(server_at(table, index).map(|_| index)?);
    }
    let Identity { index, reason } = Identity::find(table, host, environment, host_ip)?;
    if table.servers().len() > 1 {
        output::note(format_args!(
            "this is server {index} ({}): {reason}",
            brief(table.servers()[index].id())
        ));
    }
    Ok(index)
}

fn engine_rank(
    table: &RankTable,
    host: &Host,
    options: &mut PlanOptions,
) -> Result<RankId, Refusal> {
    let number = |name: &str| options.inherited.get(name)?.to_str()?.parse::<u32>().ok();
    let size = process_count(table, options.share());
    let Some((engine, rank)) =
        ENGINES.iter().find_map(|engine| Some((engine, RankId(number(engine.rank)?))))
    else {
        let message = format!(
            "the job has {}; pass --rank N, or start this under mpirun or srun",
            count(size, "rank")
        );
        return if size == 1 { Ok(RankId(0)) } else { Err(message.into()) };
    };
    if let Some(started) = number(engine.size).filter(|started| *started as usize != size) {
        return Err(format!(
            "${} is {started}, but the job has {}; start that many",
            engine.size,
            count(size, "rank")
        )
        .into());
    }
    let mut chosen = rank;
    // A device's address belongs to its machine, so the table's order of servers outranks the
    // engine's.
    if let Ok(Some(own)) = identify(table, host, &options.inherited, options.host_ip)
        && server_of_rank(table, options.share(), rank)? != own.index
    {
        let ranks = ranks_on(table, &table.servers()[own.index], options.share())?;
        let local = number(engine.local_rank)
            .or(number("SLURM_LOCALID"))
            .and_then(|local| ranks.get(local as usize));
        chosen = *local.ok_or_else(|| {
            let (index, ranks) = (own.index, count(ranks.len(), "rank"));
            format!("rank {rank} belongs on another server; this is server {index}, so start {ranks} here")
        })?;
        output::note(format_args!(
            "${} is {rank}, but this is rank {chosen}, on server {}: {}",
            engine.rank, own.index, own.reason
        ));
    }
    // Slurm's own MPI support works through the same variables.
    options.keep_mpi = engine.is_mpi || options.inherited.contains_key("PMIX_RANK");
    Ok(chosen)
}
