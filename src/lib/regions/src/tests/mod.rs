//! Regions on a stand-in for the LibOS, whose host and accessors can misbehave.

mod faults;
mod machine;
mod model;
mod rules;
