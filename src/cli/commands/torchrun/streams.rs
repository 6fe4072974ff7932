//! What torchrun's flags say about the ranks' output.

use std::num::NonZeroUsize;

use super::TorchrunFlags;
use crate::cli::context::Context;
use crate::cli::render::prefix::Prefix;
use crate::launch::{Route, Stream};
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
        if self.redirects.is_none() && self.tee.is_none() && self.local_ranks_filter.is_none() {
            return Shown::EveryRank;
        }
        // No node has more devices than this.
        let local_ranks = 0..ranks.map_or(64, NonZeroUsize::get).min(1 << 16);
        let routes = local_ranks.map(|rank| Stream::BOTH.map(|stream| self.route(rank, stream)));
        Shown::ByLocalRank(routes.collect())
    }

    fn route(&self, local_rank: usize, stream: Stream) -> Route {
        let filter = self.local_ranks_filter.as_ref();
        if filter.is_some_and(|ids| !ids.0.contains(&(local_rank as u32))) {
            Route::Hidden
        } else if Streams::names(&self.tee, local_rank, stream) {
            Route::Copied
        } else if Streams::names(&self.redirects, local_rank, stream) {
            Route::Hidden
        } else {
            Route::Direct
        }
    }

    /// As under torchrun, only the streams that `--tee` names get a prefix.
    pub(super) fn prefix(&self, context: &Context) -> Prefix {
        let inherited = context.variable("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
        let named = self.log_line_prefix_template.clone().filter(|text| !text.is_empty());
        let template = named.or(inherited.map(|text| text.to_string_lossy().into_owned()));
        let template = template.as_deref().unwrap_or(TEE_PREFIX);
        let tee = self.tee.clone();
        Prefix::Tee {
            template: template.replace("${role_name}", &self.role_name),
            is_teed: Box::new(move |local_rank, stream| Streams::names(&tee, local_rank, stream)),
        }
    }
}

impl Streams {
    /// Whether a flag names this stream of a local rank.
    fn names(flag: &Option<Self>, local_rank: usize, stream: Stream) -> bool {
        let mask = match flag {
            None => 0,
            Some(Self::OfAll(streams)) => *streams,
            Some(Self::ByLocalRank(ranks)) => ranks
                .iter()
                .find(|(rank, _)| *rank == local_rank)
                .map_or(0, |(_, streams)| *streams),
        };
        mask & (1 << stream as u8) != 0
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
