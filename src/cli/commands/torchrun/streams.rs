//! What torchrun's flags say about the ranks' output.

use std::num::NonZeroUsize;

use super::TorchrunFlags;
use crate::cli::context::Context;
use crate::cli::output;
use crate::cli::render::prefix::Prefix;
use crate::spec::Shown;

const TEE_PREFIX: &str = "[${role_name}${local_rank}]:";
/// In `--redirects` and `--tee`: standard output and standard error.
const BOTH_STREAMS: u8 = 3;

#[derive(Clone)]
pub(super) enum Streams {
    OfAll(u8),
    ByLocalRank(Vec<(usize, u8)>),
}

impl TorchrunFlags {
    pub(super) fn shown(&self, ranks: Option<NonZeroUsize>) -> Shown {
        if self.redirects.is_none() && self.local_ranks_filter.is_none() {
            return Shown::All;
        }
        // No node has more devices than this.
        let local_ranks = 0..ranks.map_or(64, NonZeroUsize::get).min(1 << 16);
        let hidden = |rank| Streams::of(&self.redirects, rank) & !Streams::of(&self.tee, rank);
        if local_ranks.clone().any(|rank| ![0, BOTH_STREAMS].contains(&hidden(rank))) {
            output::warning(
                "a rank's two streams share one log, so --redirects cannot hide one alone; both are shown",
            );
        }
        let picked = self.local_ranks_filter.as_ref();
        let is_picked = |rank: &usize| picked.is_none_or(|ids| ids.0.contains(&(*rank as u32)));
        Shown::Positions(
            local_ranks.filter(is_picked).filter(|rank| hidden(*rank) != BOTH_STREAMS).collect(),
        )
    }

    pub(super) fn prefix(&self, context: &Context) -> Prefix {
        let inherited = context.variable("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
        let named = self.log_line_prefix_template.clone().filter(|text| !text.is_empty());
        let template = named.or(inherited.map(|text| text.to_string_lossy().into_owned()));
        let is_teed = self.tee.as_ref().is_some_and(|tee| !matches!(tee, Streams::OfAll(0)));
        let template = template.or(is_teed.then(|| TEE_PREFIX.to_owned())).unwrap_or_default();
        Prefix::Template(template.replace("${role_name}", &self.role_name))
    }
}

impl Streams {
    /// The streams that a flag names for one local rank.
    fn of(flag: &Option<Self>, local_rank: usize) -> u8 {
        match flag {
            None => 0,
            Some(Self::OfAll(streams)) => *streams,
            Some(Self::ByLocalRank(ranks)) => ranks
                .iter()
                .find(|(rank, _)| *rank == local_rank)
                .map_or(0, |(_, streams)| *streams),
        }
    }
}

pub(super) fn streams(text: &str) -> Result<Streams, &'static str> {
    if let Some(streams) = stream_mask(text) {
        return Ok(Streams::OfAll(streams));
    }
    let by_rank = text.split(',').map(rank_and_mask).collect::<Option<_>>();
    by_rank.map(Streams::ByLocalRank).ok_or("write 0, 1, 2 or 3, or 0:3,1:3 for each local rank")
}

fn stream_mask(text: &str) -> Option<u8> {
    text.parse().ok().filter(|streams| *streams <= BOTH_STREAMS)
}

fn rank_and_mask(pair: &str) -> Option<(usize, u8)> {
    let (rank, streams) = pair.split_once(':')?;
    Some((rank.parse().ok()?, stream_mask(streams)?))
}
