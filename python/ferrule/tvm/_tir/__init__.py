"""TensorIR: functions of loops over buffers, and their schedules."""
