//! The client commands of the esker binary.
