# A Deployment as teams write it for vLLM. The lines marked "changed" are all that differs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: swapped
spec:
  selector:
    matchLabels: {app: swapped}
  template:
    metadata:
      labels: {app: swapped}
    spec:
      securityContext: {fsGroup: 65532} # changed
      containers:
        - name: vllm
          image: localhost/inflight-engine:dev # changed
          command: [/bin/sh, -c]
          args:
            - >-
              vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --served-model-name chat --trust-remote-code
              --enable-chunked-prefill --max_num_batched_tokens 1024 --dtype auto --tensor-parallel-size 1
              --gpu-memory-utilization 0.9 --max-model-len 2048
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: swapped, key: token}
          ports:
            - containerPort: 8000
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: 1, memory: 2Gi}
          volumeMounts:
            - {name: cache, mountPath: /cache} # changed from /root/.cache/huggingface
            - {name: shm, mountPath: /dev/shm}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 1
      volumes:
        - name: cache
          persistentVolumeClaim: {claimName: models}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: swapped
spec:
  selector: {app: swapped}
  ports:
    - port: 8000
---
apiVersion: v1
kind: Secret
metadata:
  name: swapped
stringData:
  token: "" # the test's model is public
