# Needs Kubernetes 1.33 or later. Put review.sh and policy.toml in the repository's ci/ directory.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: agent-review-
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 2700
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Kubernetes unmasks /proc only for a pod with a user namespace of its own.
      hostUsers: false
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
      containers:
        - name: review
          # Your image, with agentbox, claude, git and the project's toolchain.
          image: registry.example.com/agent-review:1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            # The defaults of these three forbid the box's namespaces and mounts.
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          resources:
            limits: { memory: 8Gi }
          env:
            - { name: REPOSITORY, value: "https://git.example.com/acme/app.git" }
            - { name: BASE, value: main }
            - { name: CHANGE, value: my-branch }
            - { name: HOME, value: /work/home }
            - name: ANTHROPIC_API_KEY
              valueFrom: { secretKeyRef: { name: anthropic, key: api-key } }
          workingDir: /work
          command: [sh, -ec]
          args:
            - |
              mkdir home
              git clone --depth 1 --branch "$BASE" "$REPOSITORY" base
              git clone --depth 2 --branch "$CHANGE" "$REPOSITORY" change
              base/ci/review.sh change "/artifacts/$HOSTNAME"
          volumeMounts:
            - { name: work, mountPath: /work }
            - { name: artifacts, mountPath: /artifacts }
      volumes:
        - name: work
          emptyDir: {}
        - name: artifacts
          persistentVolumeClaim: { claimName: agent-artifacts }
