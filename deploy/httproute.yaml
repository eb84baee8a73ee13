# InferenceGateway llm behind a Gateway of the Gateway API. The API has no field for buffering: Envoy's implementations
# pass a stream on as it comes, and with NGINX's you must turn proxy buffering off.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: llm
spec:
  parentRefs: [{name: public}]
  hostnames: [llm.example.com]
  rules:
    # Not /, since /metrics and /load need no key, and name every model and team.
    - matches: [{path: {type: PathPrefix, value: /v1}}]
      backendRefs: [{name: llm, port: 8000}]
      # These limit the whole reply, and 0s turns them off. Envoy's default of 15 s would cut streams. Raise its idle
      # timeout of 5 minutes too, above queueTimeoutSeconds, since a held request is silent.
      timeouts: {request: 0s, backendRequest: 0s}
