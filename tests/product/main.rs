//! The library and the command as their users meet them. One binary, since each costs link time.

#[cfg(feature = "cli")]
mod command;
mod library;
mod limits;
mod models;
