"""Real servers and agents under faults, in virtual time, all from one seed. docs/development.md says how to run it."""
