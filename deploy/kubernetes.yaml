# A survey as a job of the Dask Kubernetes operator, which starts the cluster, tells the job its
# address and removes it afterwards. Push the image of deploy/Dockerfile to your registry, put its
# name below, set the inputs and the store, and then:
#
#   kubectl create secret generic p4dask-storage \
#     --from-literal AWS_ACCESS_KEY_ID=... --from-literal AWS_SECRET_ACCESS_KEY=...
#   kubectl apply --filename deploy/kubernetes.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: p4dask
spec:
  job:
    metadata:
      labels: {app: p4dask}
    spec:
      containers:
        - name: job
          image: &image p4dask:latest
          args: [p4dask, run, "s3://your-bucket/hirise", --out, "s3://your-bucket/survey"]
          env:
            - {name: DASK_P4DASK__WORKER_TIMEOUT, value: 20m}  # new nodes have to pull the image
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 10m}
          envFrom: &storage
            - secretRef: {name: p4dask-storage}
          resources:
            limits: {memory: 2Gi}
  cluster:
    spec:
      worker:
        replicas: 16
        metadata:
          labels: {app: p4dask}
        spec:
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1",
                     --memory-limit, 3GiB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              env:
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__SPILL, value: "False"}
              envFrom: *storage
              resources:
                requests: {cpu: "1", ephemeral-storage: 2Gi}
                limits: {memory: 3Gi}
      scheduler:
        metadata:
          labels: {app: p4dask}
        spec:
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                limits: {memory: 2Gi}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: p4dask, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
---
# Dask has no authentication, so only the job's own pods and the operator may reach the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: p4dask
spec:
  podSelector:
    matchLabels: {app: p4dask}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: p4dask}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
