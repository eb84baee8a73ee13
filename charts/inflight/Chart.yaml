apiVersion: v2
name: inflight
description: Serves language models and scales them on the requests in flight
type: application
version: 0.1.0
appVersion: 0.1.0
# Engine pods use the preStop sleep action.
kubeVersion: ">=1.30.0-0"
keywords: [llm, inference, autoscaling]
