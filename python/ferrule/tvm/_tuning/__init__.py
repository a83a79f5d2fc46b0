"""TVM's tuners: AutoTVM, auto_scheduler, MetaSchedule and dlight."""
