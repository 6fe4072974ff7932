# Two pods of eight devices under MindCluster. Its operator fills in the rank table when every pod has its devices.
# `launch --wait` waits for the table, and finds the pod's entry by POD_UID or XDL_IP.
# The ranks get a copy of the table that does not change.
apiVersion: v1
kind: ConfigMap
metadata:
  # The operator looks for rings-config-<job>, with this label.
  name: rings-config-train
  labels:
    ring-controller.atlas: ascend-910b
data:
  hccl.json: '{"status": "initializing"}'
---
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: train
  labels:
    framework: pytorch
    ring-controller.atlas: ascend-910b
spec:
  schedulerName: volcano
  runPolicy:
    schedulingPolicy: {minAvailable: 2, queue: default}
  successPolicy: AllWorkers
  replicaSpecs:
    Master: &replica
      replicas: 1
      restartPolicy: Never
      template:
        metadata:
          labels:
            ring-controller.atlas: ascend-910b
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 45
          containers:
            - name: ascend
              # Your image, with CANN, ranktable and main.py.
              image: my-training-image:1
              command:
                - ranktable
                - launch
                - --table=/user/serverid/devindex/config/hccl.json
                - --wait=300
                - --profile=torch
                - --source=/usr/local/Ascend/ascend-toolkit/set_env.sh
                - --
                - python3
                - main.py
              env:
                - name: POD_UID
                  valueFrom: {fieldRef: {fieldPath: metadata.uid}}
                - name: XDL_IP
                  valueFrom: {fieldRef: {fieldPath: status.hostIP}}
              resources:
                # The operator reads only the requests. Kubernetes does not copy the limits to the requests in a template.
                requests:
                  huawei.com/Ascend910: 8
                limits:
                  huawei.com/Ascend910: 8
              volumeMounts:
                - {name: ranktable, mountPath: /user/serverid/devindex/config}
                - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
          volumes:
            - name: ranktable
              configMap: {name: rings-config-train}
            - name: driver
              hostPath: {path: /usr/local/Ascend/driver}
    Worker: *replica
