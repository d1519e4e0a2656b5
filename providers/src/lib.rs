//! All that touches the outside: commands, ssh and HTTP.
