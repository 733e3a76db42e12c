//! The `outrider` program, run as a process between real sockets.

mod audit;
mod capture;
mod codings;
mod grpc;
mod http;
mod lenient;
mod lifecycle;
mod limits;
mod memory_pressure;
mod stalls;
mod stdio;
mod streams;
mod support;
mod tcp;
mod trust;
mod uploads;
mod websocket;
