mod csv;
mod importing;
mod json;
mod mangled;
mod pipes;
mod times;
