//! The `finddb` command.

fn main() {}
