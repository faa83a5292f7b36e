//! Tests of the whole loop, from a request to the stored rows.

mod policy_table;
