# Two servers of eight devices, with plain Kubernetes and Ascend's device plugin.
#
#   ranktable gen --ssh --hosts node-a,node-b
#   kubectl create configmap rank-table --from-file=rank_table.json
#   kubectl label nodes node-a node-b rank-table=train
#   kubectl apply -f indexed-job.yaml
#
# Each pod finds its entry in the table by the address of its Kubernetes node. The pod's index does not matter.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # A pod cannot rejoin a running job, so the first failure ends all pods.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      hostNetwork: true
      # This must be longer than the --grace of `launch`, which is 30 seconds.
      terminationGracePeriodSeconds: 45
      nodeSelector:
        rank-table: train
      containers:
        - name: train
          # Your image, with CANN, ranktable and main.py.
          image: my-training-image:1
          command:
            - ranktable
            - launch
            - --wait=300
            - --source=/usr/local/Ascend/ascend-toolkit/set_env.sh
            - --
            - python3
            - main.py
          env:
            - name: RANK_TABLE_FILE
              value: /etc/rank-table/rank_table.json
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          resources:
            limits:
              huawei.com/Ascend910: 8
          volumeMounts:
            - {name: rank-table, mountPath: /etc/rank-table, readOnly: true}
            - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
            # This folder is shared with the host, so that device locks work between containers.
            - {name: locks, mountPath: /run/lock}
      volumes:
        - name: rank-table
          configMap: {name: rank-table, optional: true}
        - name: driver
          hostPath: {path: /usr/local/Ascend/driver}
        - name: locks
          hostPath: {path: /run/lock}
