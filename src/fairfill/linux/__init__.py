"""The kernel's interfaces: cgroups, pressure, processes and traffic control."""
