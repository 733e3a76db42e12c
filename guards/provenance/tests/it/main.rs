//! Conversations with one call at their end, and whether it is held.

mod fields;
mod holds;
