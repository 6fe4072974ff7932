//! Which server, and for `exec` which rank, this command stands for.

use super::{PrepareError, Preparer};
use crate::host::Host;
use crate::plan::{
    Original, PlanOptions, ServerChoice, StoreHost, TableFile, engine_place, identify,
    process_count, ranks_on, server_of_rank,
};
use crate::table::{RankId, RankTable};
use crate::text::count;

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

impl Preparer<'_> {
    /// As [`Self::choose_server`], in the table of a whole job or of one instance.
    pub(super) fn choose_in_table(
        &mut self,
        scope: Scope,
        table: &RankTable,
        host: &Host,
        options: &mut PlanOptions,
    ) -> Result<usize, PrepareError> {
        options.only_rank = match scope {
            Scope::Server => None,
            Scope::Rank(rank) => Some(rank),
            Scope::EngineRank => Some(self.engine_rank(table, host, options)?),
        };
        let spec = self.spec;
        let choice = ServerChoice {
            index: spec.server_index,
            id: spec.server_id.as_deref(),
            host_ip: spec.host_ip,
        };
        if choice.index.is_none() && choice.id.is_none() {
            if let Some(rank) = options.only_rank {
                return Ok(server_of_rank(table, options.share(), rank)?);
            }
            if matches!(options.table_file, TableFile::Absent) {
                return self.engine_server(table.servers().len(), host, options);
            }
        }
        Ok(choice.find(table, host, &options.inherited, self.remark)?)
    }

    /// With no table there are no addresses to go by, so only an engine can give the index. Else it
    /// is left open, for the launchers' meeting or MindSpore's scheduler.
    fn engine_server(
        &mut self,
        servers: usize,
        host: &Host,
        options: &mut PlanOptions,
    ) -> Result<usize, PrepareError> {
        let mut place = engine_place(&options.inherited, &host.name, servers);
        let mut can_be_open = matches!(options.store_host, StoreHost::Rendezvous(_));
        if let Some(Original::Msrun { workers: Some(workers) }) = options.original {
            // With unequal shares, an index does not say which ranks a node has.
            let has_equal_shares = servers * self.spec.devices.map_or(0, usize::from) == workers;
            if place.is_err() || !has_equal_shares {
                place = Ok(None);
            }
            can_be_open = true;
        }
        let Some((index, reason)) = place? else {
            if !can_be_open {
                return Err(no_index(servers));
            }
            options.is_index_open = true;
            return Ok(0);
        };
        self.note(format!("this is server {index}: {reason}"));
        Ok(index)
    }

    fn engine_rank(
        &mut self,
        table: &RankTable,
        host: &Host,
        options: &mut PlanOptions,
    ) -> Result<RankId, PrepareError> {
        let number = |name: &str| options.inherited.get(name)?.to_str()?.parse::<u32>().ok();
        let size = process_count(table, options.share());
        let job_size = format!("the job has {}", count(size, "rank"));
        let found = ENGINES.iter().find_map(|engine| Some((engine, RankId(number(engine.rank)?))));
        let Some((engine, rank)) = found else {
            if size == 1 {
                return Ok(RankId(0));
            }
            return Err(PrepareError::new(
                job_size,
                "pass --rank N, or start this command under mpirun or srun",
            ));
        };
        if let Some(started) = number(engine.size).filter(|started| *started as usize != size) {
            let problem = format!("${} is {started}, but {job_size}", engine.size);
            return Err(PrepareError::new(problem, "start one process for each rank"));
        }
        let mut chosen = rank;
        // A device's address belongs to its machine, so the table's order of servers outranks the
        // engine's.
        if let Ok(Some(own)) = identify(table, host, &options.inherited, options.host_ip)
            && server_of_rank(table, options.share(), rank)? != own.index
        {
            let ranks = ranks_on(table, &table.servers()[own.index], options.share())?;
            let local_rank = number(engine.local_rank).or(number("SLURM_LOCALID"));
            let Some(here) = local_rank.and_then(|local_rank| ranks.get(local_rank as usize))
            else {
                return Err(PrepareError::new(
                    format!("rank {rank} belongs on another server"),
                    format!(
                        "this is server {}, so start {} here",
                        own.index,
                        count(ranks.len(), "rank")
                    ),
                ));
            };
            chosen = *here;
            self.note(format!(
                "${} is {rank}, but this is rank {chosen}, on server {}: {}",
                engine.rank, own.index, own.reason
            ));
        }
        log::debug!("this process is rank {chosen}, by ${}", engine.rank);
        // Slurm's own MPI support works through the same variables.
        options.keep_mpi = engine.is_mpi || options.inherited.contains_key("PMIX_RANK");
        Ok(chosen)
    }
}

pub(super) fn no_index(servers: usize) -> PrepareError {
    PrepareError::new(
        format!(
            "the job has {}, and it is not known which server this machine is",
            count(servers, "server")
        ),
        "pass --node-rank N here, or start all servers from one machine with --hosts",
    )
}
