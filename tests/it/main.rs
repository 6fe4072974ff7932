//! End-to-end tests of the binary and the library. They are one program, so that they link once.

mod conformance;
mod corpus;
mod diff;
mod generate;
mod hard_input;
mod job_file;
mod launch;
mod main_job;
mod properties;
mod published;
mod saved_files;
mod support;
mod validate;
