# The engine image with the stand-in as its server, for tests that set a pod's load by hand.
ARG ENGINE=localhost/inflight-engine:dev
FROM ${ENGINE}
COPY inflight-stand-in /usr/local/bin/
ENTRYPOINT ["inflight-stand-in"]
