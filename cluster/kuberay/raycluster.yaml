# A shared cluster to submit searches to. GPU workers come and go with the demand. It needs KubeRay 1.6 or later.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: flocktune
spec:
  rayVersion: "2.61.0"
  # KubeRay generates the token, and keeps it in a Secret with the cluster's name.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}  # it runs the drivers and trains nothing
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
              - secretRef: {name: flocktune-services}  # FLOCKTUNE_RUNS, AWS_* and MLFLOW_*
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {memory: 16Gi}
            securityContext: &container
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 16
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
