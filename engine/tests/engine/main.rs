//! The engine, driven over HTTP: in this process with a scripted model, and as the real binary with real weights.

mod api;
mod cuda;
mod drain;
mod hub;
mod latency;
mod load;
mod models;
mod real_model;
mod refusals;
mod startup;
mod support;
mod text;
