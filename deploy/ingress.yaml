# InferenceGateway llm behind ingress-nginx. Other controllers have the same four settings under other names.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: llm
  annotations:
    # Pass each token on as it comes.
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    # A held request is silent for up to queueTimeoutSeconds, and an unstreamed one until its reply is complete.
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    # The gateway's own limit. The default of 1m refuses long prompts.
    nginx.ingress.kubernetes.io/proxy-body-size: 16m
    # The gateway retries by itself, and knows when that is safe.
    nginx.ingress.kubernetes.io/proxy-next-upstream: error
spec:
  ingressClassName: nginx
  tls: [{hosts: [llm.example.com], secretName: llm-tls}]
  rules:
    - host: llm.example.com
      http:
        paths:
          # Not /, since /metrics and /load need no key, and name every model and team.
          - {path: /v1, pathType: Prefix, backend: {service: {name: llm, port: {number: 8000}}}}
