//! Rewrites `Print` and `Assert` as writes to a log, and reads that log back.
