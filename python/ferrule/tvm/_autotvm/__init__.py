"""AutoTVM: schedules with knobs, and the search for their best settings."""
