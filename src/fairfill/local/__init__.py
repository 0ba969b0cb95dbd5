"""The driver for one machine: jobs are real processes, submitted through a Unix socket."""
