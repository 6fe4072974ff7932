//! End-to-end tests of the binary and the library. They are one program, so that they link once.

mod conformance;
mod corpus;
mod devices;
mod diff;
mod doctor;
mod endings;
mod engines;
mod generate;
mod hard_input;
mod inventory;
mod job_file;
mod launch;
mod long_jobs;
mod machine;
mod main_job;
mod manual;
mod profiles;
mod properties;
mod published;
mod reshape;
mod saved_files;
mod show;
mod ssh;
mod support;
mod validate;
