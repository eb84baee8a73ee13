# Values for the prometheus-adapter chart, so that it serves hpa-pods.yaml and hpa-object.yaml.
# Prometheus must scrape as the Inflight chart's monitoring.podMonitor sets up.
rules:
  custom:
    # Each engine's own count. What the gateway holds is only in the total below.
    - seriesQuery: inflight_requests{namespace!="", pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)
    # Every operator replica reports the total, hence max and not sum.
    - seriesQuery: inflight_deployment_requests{namespace!="", deployment!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          deployment: {group: inflight.dev, resource: inferencedeployment}
      name: {matches: ^inflight_deployment_requests$, as: inflight_requests}
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)
