# Audits a data set in eight shards. A pod that is retried resumes from its shard's file.
# The claim sufficio-data holds bundle/ and dataset/, and gets results/. Pods on several nodes need ReadWriteMany.
apiVersion: batch/v1
kind: Job
metadata:
  name: sufficio-audit
spec:
  completionMode: Indexed
  # Keep this equal to the N in --shard.
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 3
  template:
    metadata:
      labels: {app.kubernetes.io/name: sufficio-audit}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: audit
          image: localhost/sufficio:cpu
          args:
            - audit
            - /data/bundle
            - /data/dataset
            - --shard=$(JOB_COMPLETION_INDEX)/8
            - --output=/data/results/shard-$(JOB_COMPLETION_INDEX).jsonl
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: sufficio-data}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
