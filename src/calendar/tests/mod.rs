mod properties;
mod text;
mod time_of_use;
mod zones;
