//! The `outrider` program, run as a process between real sockets.

mod capture;
mod codings;
mod crowds;
mod grpc;
mod http;
mod lifecycle;
mod limits;
mod stdio;
mod streams;
mod support;
mod tcp;
mod trust;
mod websocket;
