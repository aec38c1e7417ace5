mod csv;
mod importing;
mod json;
mod pipes;
mod times;
