"""Where a pod may run, by the rules of kube-scheduler's default filters, and where it prefers to."""
