mod cases;
mod seeds;
