//! The built `sent-webhook` command, and the local Sent that it runs. Every server here is on loopback, and none is Sent.

#![cfg(unix)]

mod backfill;
mod check;
mod doctor;
mod emulate;
mod emulator;
mod endpoints;
mod inbox;
mod ledger;
mod lists;
mod manual;
mod offline;
mod operations;
mod outbox;
mod receivers;
mod reconcile;
mod reconcile_model;
mod rehearse;
mod repair;
mod run;
mod secret_files;
mod secrets;
mod sending;
mod stand_in;
mod voice;
