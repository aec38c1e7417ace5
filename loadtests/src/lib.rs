//! Benchmarks and fault tests.
