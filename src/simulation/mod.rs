//! The whole engine on one thread, over a simulated disk and clock.

mod clients;
mod lifecycle;
mod model;
mod point_reads;
mod random;
mod scenarios;
mod seeds;
mod store_of_record;
mod world;
