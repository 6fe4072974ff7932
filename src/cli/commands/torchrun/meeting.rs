//! The master address and port, from torchrun's flags.

use std::num::NonZeroUsize;

use super::TorchrunFlags;
use crate::JobSpec;
use crate::cli::{CliError, output};
use crate::host::resolve;
use crate::text::quoted;

pub(super) const STATIC: &str = "static";
const C10D_PORT: u16 = 29400;

impl TorchrunFlags {
    pub(super) fn set_master(&self, spec: &mut JobSpec) -> Result<(), CliError> {
        let is_several = self.servers.map_or(spec.hosts.len(), NonZeroUsize::get) > 1;
        if let Some(own) = self.local_addr.as_deref() {
            spec.host_ip = resolve(own);
            if spec.host_ip.is_none() {
                let problem = format!("--local-addr {} has no address", quoted(own));
                return Err(CliError::new(problem, "correct it"));
            }
        }
        if self.standalone && is_several {
            return Err(CliError::new(
                "--standalone is for one server",
                "leave it out, and pass --master-addr or --hosts",
            ));
        }
        if ![STATIC, "c10d"].contains(&self.rdzv_backend.as_str()) && !self.standalone {
            let problem = format!("--rdzv-backend {} is not supported", quoted(&self.rdzv_backend));
            return Err(CliError::new(
                problem,
                "use static or c10d, with the address of server 0 as --rdzv-endpoint",
            ));
        }
        let endpoint = self.rdzv_endpoint.as_deref().filter(|text| !text.is_empty());
        if (self.standalone || endpoint.is_some())
            && (self.master_addr.is_some() || self.master_port.is_some())
        {
            let winner = if self.standalone { "--standalone" } else { "--rdzv-endpoint" };
            output::note(format_args!(
                "{winner} overrides --master-addr and --master-port, as in torchrun"
            ));
        }
        let (address, port) = if self.standalone {
            (self.local_addr.clone(), None)
        } else if let Some(endpoint) = endpoint {
            split_endpoint(endpoint)?
        } else {
            (self.master_addr.clone(), self.master_port)
        };
        let needs_address = is_several && !spec.is_cluster() && spec.table.is_none();
        spec.master_addr = address.or(needs_address.then(|| "127.0.0.1".to_owned()));
        spec.master_port = port.filter(|port| *port != 0);
        if is_several && port == Some(0) {
            return Err(CliError::new(
                "port 0 means any free port, and the other servers cannot know which port that is",
                "pass a fixed port",
            ));
        }
        Ok(())
    }
}

/// `HOST`, `HOST:PORT` or `[ADDRESS]:PORT`.
fn split_endpoint(endpoint: &str) -> Result<(Option<String>, Option<u16>), String> {
    let endpoint = endpoint.trim();
    let (host, port) = match endpoint.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()),
        _ => (endpoint, Some(C10D_PORT)),
    };
    let port =
        port.ok_or_else(|| format!("--rdzv-endpoint {} is not HOST:PORT", quoted(endpoint)))?;
    Ok((Some(host.trim_matches(['[', ']']).to_owned()), Some(port)))
}
