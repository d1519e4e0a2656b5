//! Work on hosts: connections that break, Ansible's inventories, files, and members that need nothing.

mod ansible;
mod commands;
mod files;
mod inventories;
mod links;
mod mistakes;
mod preparation;
