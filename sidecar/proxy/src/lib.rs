//! The `outrider` program: all that sits on the wire. What is said on it is judged by `outrider-inspect`.
//!
//! A connection is accepted and identified in `connection`, spoken to in `http` or `websocket`, and carried on by
//! `upstream`. `capture` and `dns` see to it that a pod's traffic has no other way out; `node_agent` does
//! the privileged part of that for a pod that may have no capability.

mod admin;
mod audited;
mod capture;
pub mod cli;
mod connection;
mod dns;
mod http;
mod net;
mod node_agent;
mod program;
mod proxy;
mod resources;
mod settings;
mod start_gate;
mod stdio;
mod tls;
mod trail;
mod upstream;
mod websocket;

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random source works");
    bytes
}
