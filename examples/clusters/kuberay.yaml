# kubectl apply -f kuberay.yaml: run a study with KubeRay 1.6 or later. See docs/clusters.md. It needs
# - an image with ray[default], actstore and its extras installed, named below;
# - a Secret `actstore` with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_ENDPOINT_URL;
# - a volume claim `actstore-study` that holds study.yaml, whose corpus and store are s3:// URLs.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: actstore
spec:
  entrypoint: actstore run /study/study.yaml --address auto
  backoffLimit: 3 # a new attempt resumes the store
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # the head only runs the driver
      template:
        spec:
          containers:
            - name: head
              image: &image your-registry/actstore:0.1.0
              env: &settings
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              envFrom: &secrets
                - secretRef: {name: actstore}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: study, mountPath: /study}
          volumes:
            - name: study
              persistentVolumeClaim: {claimName: actstore-study}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 4
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *settings
                envFrom: *secrets
                resources:
                  limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
