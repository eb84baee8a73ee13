//! The gateway over real sockets on loopback, in front of mock engines that say what the test tells them to.

mod bodies;
mod dialects;
mod draining;
mod engine_errors;
mod forwarding;
mod framing;
mod holding;
mod ipv6;
mod keys;
mod logging;
mod relaying;
mod routing;
mod shared;
mod slow_readers;
mod support;
mod unresponsive;
mod wire;
