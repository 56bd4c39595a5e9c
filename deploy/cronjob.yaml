# Keeps a dataset at the last seven days, inside one pod: see docs/nightly.md. Replace BUCKET, and
# IMAGE with the one that deploy/Dockerfile builds. `beam` in place of `workers` sends the job to
# Dataflow or Flink.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tfshard-nightly
data:
  job.yaml: |
    inputs: gs://BUCKET/events # holds folders such as day=2026-01-31
    output: gs://BUCKET/dataset
    sync: true
    where: day BETWEEN '${first}' AND '${last}'
    split: { train: 0.9, test: 0.1 }
    split_key: user
    expect:
      min_records: 80 # somewhat less than the quietest day
      features:
        price: { min: 0, max_null_share: 0.01 }
    workers: 4 # the pod's share: it would otherwise count the node's cores
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tfshard-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 4 # a retry goes on from the finished work
      activeDeadlineSeconds: 72000 # ends before midnight, so every retry has the same yesterday
      podFailurePolicy:
        rules:
          - action: Ignore # an eviction or a preemption uses up no retry
            onPodConditions: [{ type: DisruptionTarget, status: "True" }]
          - action: FailJob # wrong usage, which no retry mends
            onExitCodes: { operator: In, values: [2] }
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: tfshard # must be allowed to read and write the bucket
          containers:
            - name: tfshard
              image: IMAGE
              command:
                - sh
                - -c
                - >-
                  exec tfshard run /etc/tfshard/job.yaml --json
                  --set first=`date -u -d '7 days ago' +%F` --set last=`date -u -d yesterday +%F`
              resources:
                requests: { cpu: 4, memory: 4Gi }
              volumeMounts:
                - { name: job, mountPath: /etc/tfshard }
          volumes:
            - name: job
              configMap: { name: tfshard-nightly }
