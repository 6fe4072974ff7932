//! Which server, and for `exec` which rank, this command stands for.

use super::error::PrepareError;
use crate::event::Remark;
use crate::host::Host;
use crate::plan::{
    PlanOptions, ServerChoice, TableFile, engine_place, identify, process_count, ranks_on,
    server_of_rank,
};
use crate::spec::JobSpec;
use crate::table::{RankId, RankTable};

/// Which of the job's processes are wanted.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Server,
    Rank(RankId),
    /// The rank that MPI or Slurm gives this process.
    EngineRank,
}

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
    spec: &JobSpec,
    scope: Scope,
    table: &RankTable,
    host: &Host,
    options: &mut PlanOptions,
    remark: &mut dyn FnMut(Remark),
) -> Result<usize, PrepareError> {
    options.only_rank = match scope {
        Scope::Server => None,
        Scope::Rank(rank) => Some(rank),
        Scope::EngineRank => Some(engine_rank(table, host, options, remark)?),
    };
    let choice = ServerChoice {
        index: spec.server_index,
        id: spec.server_id.as_deref(),
        host_ip: spec.host_ip,
    };
    Ok(match (options.only_rank, choice.index, choice.id) {
        (Some(rank), None, None) => server_of_rank(table, options.share(), rank)?,
        (None, None, None) if matches!(options.table_file, TableFile::Absent) => {
            let servers = table.servers().len();
            let place = engine_place(&options.inherited, &host.name, servers)?;
            let (index, reason) = place.ok_or(PrepareError::NoIndex { servers })?;
            remark(Remark::Note(format!("this is server {index}: {reason}")));
            index
        }
        _ => choice.resolve(table, host, &options.inherited, remark)?,
    })
}

fn engine_rank(
    table: &RankTable,
    host: &Host,
    options: &mut PlanOptions,
    remark: &mut dyn FnMut(Remark),
) -> Result<RankId, PrepareError> {
    let number = |name: &str| options.inherited.get(name)?.to_str()?.parse::<u32>().ok();
    let size = process_count(table, options.share());
    let Some((engine, rank)) =
        ENGINES.iter().find_map(|engine| Some((engine, RankId(number(engine.rank)?))))
    else {
        return if size == 1 { Ok(RankId(0)) } else { Err(PrepareError::NoRank { size }) };
    };
    if let Some(started) = number(engine.size).filter(|started| *started as usize != size) {
        return Err(PrepareError::EngineSize { variable: engine.size, started, size });
    }
    let mut chosen = rank;
    // A device's address belongs to its machine, so the table's order of servers outranks the
    // engine's.
    if let Ok(Some(own)) = identify(table, host, &options.inherited, options.host_ip)
        && server_of_rank(table, options.share(), rank)? != own.index
    {
        let ranks = ranks_on(table, &table.servers()[own.index], options.share())?;
        let local_rank = number(engine.local_rank).or(number("SLURM_LOCALID"));
        let here = local_rank.and_then(|local_rank| ranks.get(local_rank as usize));
        chosen = *here.ok_or(PrepareError::RankElsewhere {
            rank,
            server: own.index,
            own: ranks.len(),
        })?;
        remark(Remark::Note(format!(
            "${} is {rank}, but this is rank {chosen}, on server {}: {}",
            engine.rank, own.index, own.reason
        )));
    }
    // Slurm's own MPI support works through the same variables.
    options.keep_mpi = engine.is_mpi || options.inherited.contains_key("PMIX_RANK");
    Ok(chosen)
}
