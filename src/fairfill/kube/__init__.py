"""The Kubernetes driver."""
