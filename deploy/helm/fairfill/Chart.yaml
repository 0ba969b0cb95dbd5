apiVersion: v2
name: fairfill
description: A batch scheduler and colocation agent
version: 0.1.0
appVersion: 0.1.0
# Match conditions on webhooks, admission policies, and node names in tokens.
kubeVersion: ">=1.30.0-0"
