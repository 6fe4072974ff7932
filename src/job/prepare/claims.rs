//! What separate launchers tell each other, and the job's shape that follows from it. Every
//! launcher gets the same claims in the same order, and so comes to the same shape.

use serde::{Deserialize, Serialize};

use super::PrepareError;
use crate::text::{brief, count, quoted};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    pub host_name: String,
    pub run_id: Option<String>,
    pub nodes: usize,
    pub ranks: usize,
    pub index: Option<usize>,
    /// Whether the node can run with no other index. To c10d, `--node-rank` is only a preference.
    pub is_index_fixed: bool,
    /// Whether the store is on this node.
    pub has_endpoint: bool,
}

impl Claim {
    /// Refuses a claim that cannot belong to one job with those that came before it.
    pub fn check_against(&self, earlier: &[Self]) -> Result<(), PrepareError> {
        for other in earlier {
            let (first, second) = (brief(&other.host_name), brief(&self.host_name));
            if other.run_id != self.run_id {
                let [one, two] =
                    [other, self].map(|claim| claim.run_id.as_deref().unwrap_or("none"));
                let (one, two) = (quoted(one), quoted(two));
                return Err(PrepareError::new(
                    format!("--rdzv-id is {one} on {first}, but {two} on {second}"),
                    "use the same --rdzv-id on all servers of a job, and a different port for each \
                     job",
                ));
            }
            if other.nodes != self.nodes {
                let (one, two) = (count(other.nodes, "server"), self.nodes);
                return Err(PrepareError::new(
                    format!(
                        "the launcher on {first} expects {one}, but the launcher on {second} \
                         expects {two}"
                    ),
                    "pass the same --nnodes on every server",
                ));
            }
            if let Some(index) = self.fixed_index().filter(|own| other.fixed_index() == Some(*own))
            {
                return Err(PrepareError::new(
                    format!("the launchers on {first} and {second} are both server {index}"),
                    "give each launcher its own --node-rank, or leave that flag out on all servers",
                ));
            }
        }
        Ok(())
    }

    fn fixed_index(&self) -> Option<usize> {
        if self.is_index_fixed { self.index } else { None }
    }
}

/// For each node's index, the position of its claim. A node gets the index that it asks for if that
/// is free. The others follow by name, after the store's node, which scripts expect to have rank 0.
pub(super) fn order(claims: &[Claim]) -> Vec<usize> {
    let mut waiting: Vec<usize> = (0..claims.len()).collect();
    waiting.sort_by_key(|position| {
        let claim = &claims[*position];
        (!claim.is_index_fixed, !claim.has_endpoint, &claim.host_name)
    });
    let mut places = vec![None; claims.len()];
    let mut unplaced = Vec::new();
    for position in waiting {
        match claims[position].index.and_then(|index| places.get_mut(index)) {
            Some(place @ None) => *place = Some(position),
            _ => unplaced.push(position),
        }
    }
    let mut unplaced = unplaced.into_iter();
    places.into_iter().filter_map(|place| place.or_else(|| unplaced.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(host_name: &str, index: Option<usize>, is_index_fixed: bool) -> Claim {
        let has_endpoint = host_name == "store";
        let host_name = host_name.to_owned();
        Claim { host_name, run_id: None, nodes: 3, ranks: 8, index, is_index_fixed, has_endpoint }
    }

    #[test]
    fn nodes_without_an_index_follow_the_stores_node_by_name() {
        let claims = ["b", "store", "a"].map(|name| claim(name, None, false));
        assert_eq!(order(&claims), [1, 2, 0]);
    }

    #[test]
    fn a_wish_is_met_if_it_is_free() {
        let claims = ["b", "store", "a"].map(|name| claim(name, Some(0), false));
        assert_eq!(order(&claims), [1, 2, 0]);
        let claims =
            [claim("store", Some(2), false), claim("a", None, false), claim("b", Some(0), true)];
        assert_eq!(order(&claims), [2, 1, 0]);
    }

    #[test]
    fn launchers_that_disagree_are_named() {
        let first = [claim("a", Some(1), true)];
        let refusal = |second: Claim| second.check_against(&first).unwrap_err().to_string();
        assert!(refusal(claim("b", Some(1), true)).contains("on a and b are both server 1"));
        let larger = Claim { nodes: 4, ..claim("b", None, false) };
        assert!(refusal(larger).contains("3 servers, but the launcher on b expects 4"));
        let other_job = Claim { run_id: Some("x".to_owned()), ..claim("b", None, false) };
        assert!(refusal(other_job).contains("--rdzv-id"));
        assert!(claim("b", Some(1), false).check_against(&first).is_ok());
    }
}
