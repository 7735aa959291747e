//! Load generator for uringlog.

fn main() {}
