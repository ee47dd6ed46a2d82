# A coordinator, and one pod of workers for each host. Set the image, the storage class, and the
# workers' replicas and GPUs. Jobs, data and outputs go under /shared:
#   kubectl exec deployment/lockstep-coordinator -- \
#     lockstep submit /shared/job.pbtxt --connect /shared/state --output /shared/out --ranks 16
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lockstep-shared
spec:
  # Its file system must have working flock, as NFS 4 has.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Ti}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep-coordinator
spec:
  replicas: 1
  # Only one may hold the state. Workers find a new pod's address there.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: lockstep-coordinator}
  template:
    metadata:
      labels: {app: lockstep-coordinator}
    spec:
      securityContext: {fsGroup: 65534, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: coordinator
          image: lockstep
          command: [lockstep, coordinator, --state=/shared/state, "--listen=0.0.0.0:7400"]
          ports:
            - {name: grpc, containerPort: 7400}
          startupProbe:
            exec: {command: [lockstep, status, --connect=/shared/state]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec: {command: [lockstep, status, --connect=/shared/state]}
            periodSeconds: 20
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            runAsNonRoot: true
            runAsUser: 65534
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: lockstep-shared}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep-workers
spec:
  replicas: 2
  # A new pod cannot start while an old one holds the GPUs.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: lockstep-workers}
  template:
    metadata:
      labels: {app: lockstep-workers}
    spec:
      # SIGTERM saves the job first.
      terminationGracePeriodSeconds: 120
      securityContext: {fsGroup: 65534, fsGroupChangePolicy: OnRootMismatch}
      containers:
        # One container has all of the host's GPUs, or NCCL could not use NVLink.
        - name: workers
          image: lockstep
          command: [bash, -c]
          args:
            - |
              stop() { kill $workers 2>/dev/null; wait; }
              trap 'stop; exit' TERM
              for device in $DEVICES; do
                lockstep worker --connect /shared/state --device "$device" &
                workers+=" $!"
              done
              # If one ends, the container starts again.
              wait -n
              stop
              exit 1
          env:
            - {name: DEVICES, value: "cuda:0 cuda:1 cuda:2 cuda:3 cuda:4 cuda:5 cuda:6 cuda:7"}
            - {name: XDG_CACHE_HOME, value: /shared/cache}
          resources:
            # For InfiniBand, add your cluster's RDMA resource, and raise the runtime's memlock limit.
            limits: {nvidia.com/gpu: 8}
          readinessProbe:
            exec:
              command:
                - bash
                - -c
                - lockstep status --connect /shared/state --json | grep -qF "\"$HOSTNAME\""
            periodSeconds: 20
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            runAsNonRoot: true
            runAsUser: 65534
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: memory, mountPath: /dev/shm}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: lockstep-shared}
        - name: memory
          emptyDir: {medium: Memory}
