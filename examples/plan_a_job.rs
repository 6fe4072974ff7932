//! Generates a table, validates it and plans one server's processes, all without the command line.
//!
//! Run it with `cargo run --example plan_a_job`.

use std::error::Error;

use ranktable::{Chip, ClusterSpec, Document, Machine, PlanOptions, ValidateOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let mut spec = ClusterSpec::default();
    spec.hosts = ranktable::expand_hosts("10.0.0.[1-2]")?;
    spec.device_subnets = vec!["192.168.100.0/24".parse()?];
    let table = ranktable::generate(&spec)?;

    let mut judging = ValidateOptions::default();
    judging.chip = Some(Chip::Ascend910B);
    let report = ranktable::validate(&Document::parse(table.to_json()), &judging);
    println!("{} ranks; valid on 910B: {}", table.rank_count(), report.is_valid());

    let mut options = PlanOptions::default();
    options.cwd = std::env::current_dir()?;
    options.command = ["python3", "main.py", "--rank=@RANK_ID@"].map(Into::into).into();
    let plan = ranktable::plan(&table, 1, &Machine::default().host(), &options)?;
    for process in &plan.processes {
        println!(
            "{} on device {}: {:?}",
            process.name, process.physical_device_ids[0], process.argv
        );
    }
    Ok(())
}
