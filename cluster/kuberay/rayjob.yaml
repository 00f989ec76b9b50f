# One search on a cluster of its own. A retry, or applying this again, resumes it. It needs KubeRay 1.6 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  name: flocktune-search
data:
  search.yaml: |
    name: ravdess
    data: {table: "s3://flocktune/tables/features.parquet", modalities: [visual, audio, text]}
    search: {max_evaluations: 3000}
    cluster: {gpus_per_worker: 1, max_gpus: 8}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: flocktune-search
spec:
  entrypoint: flocktune search /search/search.yaml --run-dir s3://flocktune/runs/ravdess --resume
  backoffLimit: 5  # each retry gets a new cluster
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # it runs the driver and trains nothing
      template:
        spec:
          restartPolicy: Never
          securityContext: &pod
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: &image flocktune:cuda
              envFrom:
                - secretRef: {name: flocktune-services}  # AWS_* and MLFLOW_*
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}
              securityContext: &container
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: search, mountPath: /search, readOnly: true}
          volumes:
            - name: search
              configMap: {name: flocktune-search}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            automountServiceAccountToken: false
            securityContext: *pod
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                securityContext: *container
