//! Drives the engine as the proxy does, with no socket.

mod bodies;
mod custom;
mod heads;
mod json;
mod limits;
mod mcp;
mod models;
mod numbering;
mod rig;
mod secrets;
mod splits;
mod streams;
mod tools;
mod unparsed;
mod wires;
