mod gate;
mod local;
