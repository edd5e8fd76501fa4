//! The library and the command as their users meet them. One binary, since each costs link time.

#[cfg(feature = "cli")]
mod command;
mod core_operators;
mod custom_operators;
mod generated;
mod graphs;
mod library;
mod limits;
mod model_files;
mod models;
#[cfg(feature = "compare")]
mod sessions;
