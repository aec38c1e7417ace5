//! SQL over the hot and cold tiers.
