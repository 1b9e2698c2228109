"""From ops to kernel source: schedule, lower, write kernel IR, render. It uses no device."""
