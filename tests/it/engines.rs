//! Real frameworks, debuggers and cluster engines. Each test is a script in `tests/engines`, which
//! runs in network and mount namespaces of its own and takes its programs from `.ci/install`.

use std::time::Duration;

use crate::support::{Sandbox, eventually, repository};

fn run(script: &str, expected: &str) {
    let sandbox = Sandbox::new()
        .set("TOOLS", &std::env::var("TOOLS").unwrap())
        .set("REPOSITORY", repository("").to_str().unwrap());
    let command = format!(
        "timeout -k 10 900 unshare --net --mount bash {}",
        repository("tests/engines").join(script).display()
    );
    println!("{}", sandbox.slow_shell(&command, Duration::from_secs(960)).ok().says(expected).out);
    eventually("the end of the engine's daemons", || sandbox.survivors().is_empty());
}

#[test]
#[ignore = "needs root, and PyTorch and MindSpore from .ci/install"]
fn pytorch_and_mindspore_all_reduce_across_two_launches() {
    run("frameworks.sh", "both frameworks summed");
}

#[test]
#[ignore = "needs root, sshd, and PyTorch and MindSpore from .ci/install"]
fn separate_launchers_meet_and_the_store_outlives_rank_0() {
    run("rendezvous.sh", "the launchers met");
}

#[test]
#[ignore = "needs root, and debugpy from .ci/install"]
fn pdb_and_debugpy_debug_one_rank() {
    run("debuggers.sh", "both debuggers stopped");
}

#[test]
#[ignore = "needs root, sshd and PyTorch from .ci/install"]
fn openssh() {
    run("openssh.sh", "a cut network stopped");
}

#[test]
#[ignore = "needs root, sshd and PyTorch from .ci/install"]
fn an_activated_environment_travels_to_bare_logins() {
    run("environment.sh", "the activated environment travelled");
}

#[test]
#[ignore = "needs root, sshd, jq and PyTorch from .ci/install"]
fn a_detached_pytorch_job_is_left_alone() {
    run("long_job.sh", "the job lived through");
}

#[test]
#[ignore = "needs root, Slurm and PyTorch from .ci/install"]
fn slurm() {
    run("slurm.sh", "gen took its hosts from Slurm");
}

#[test]
#[ignore = "needs root, Open MPI and mpi4py from .ci/install"]
fn open_mpi() {
    run("mpi.sh", "one launch for each server");
}

#[test]
#[ignore = "needs root, and MPICH from .ci/install"]
fn mpich() {
    run("mpich.sh", "MPICH ran each rank once");
}

#[test]
#[ignore = "needs root, and PyTorch and MindSpore from .ci/install"]
fn torchrun_and_msrun_are_held_to_the_originals() {
    run("originals.sh", "both gave what the originals give");
}

#[test]
#[ignore = "needs root, and PyTorch and MindSpore from .ci/install"]
fn a_script_sees_only_the_differences_that_the_manual_lists() {
    run("oracle.sh", "the manual lists every difference");
}

#[test]
#[ignore = "needs root, and kube-apiserver and etcd from .ci/install"]
fn kubernetes() {
    run("kubernetes.sh", "the Job's own command ran");
}

#[test]
#[ignore = "needs root, jq, and PyTorch and MindSpore from .ci/install"]
fn real_failures_are_diagnosed() {
    run("diagnose.sh", "each culprit was named");
}

#[test]
#[ignore = "needs root, jq, ../shared/jobs, and PyTorch and MindSpore from .ci/install"]
fn real_hangs_are_named() {
    run("hangs.sh", "each hang was named");
}

#[test]
#[ignore = "needs root, g++, jq, and torch_npu from .ci/install"]
fn the_real_torch_npu_passes_the_hardware_checklist_on_a_stand_in_for_cann() {
    run("torch_npu.sh", "torch_npu passed the checklist");
}

#[test]
#[ignore = "needs root, sshd, jq, ../shared/jobs and PyTorch from .ci/install"]
fn a_spare_takes_over_from_a_host_that_is_powered_off() {
    run("spares.sh", "finished on the spare");
}

#[test]
#[ignore = "needs root, sshd and Ray from .ci/install"]
fn ray() {
    run("ray.sh", "the driver saw both nodes");
}

#[test]
#[ignore = "needs root, sshd, curl, jq and Python from .ci/install"]
fn a_service_behind_a_proxy_stays_up_through_faults_and_an_update() {
    run("serving.sh", "the others answered every request");
}

#[test]
#[ignore = "needs root, sshd, jq, and PyTorch and accelerate from .ci/install"]
fn accelerate_trains_on_two_hosts_and_survives_a_killed_worker() {
    run("accelerate.sh", "accelerate trained on");
}

#[test]
#[ignore = "needs root, sshd, Podman, tcsh, fish and PyTorch from .ci/install"]
fn podman() {
    run("podman.sh", "the containers were left empty");
}

#[test]
#[ignore = "needs root, sshd, nft, jq and PyTorch from .ci/install"]
fn the_all_reduce_names_the_server_whose_packets_are_dropped() {
    run("all_reduce.sh", "only the cut server was named");
}
