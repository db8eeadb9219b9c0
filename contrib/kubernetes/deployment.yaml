apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sandbox}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandbox}
      annotations:
        kubectl.kubernetes.io/default-container: workload
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # egressd answers for every name, so one with a search domain added must not be tried first.
      dnsConfig:
        options: [{name: ndots, value: "0"}]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        # First, so that no later container ever has an open network.
        - name: firewall
          image: egressd:0.2.0
          command: [egressctl, firewall, apply]
          args: [--except-uid=1337, --listen=3128, --transparent=3129, --dns=3153]
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}

        - name: trust
          image: egressd:0.2.0
          command: [egressctl, ca, export, /etc/egress]
          securityContext:
            runAsUser: 1337
            runAsGroup: 1337
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/egress}
            - {name: ca-certificate, mountPath: /var/lib/egress/ca, readOnly: true}
            - {name: trust, mountPath: /etc/egress}

        # A sidecar: it is ready before the workload starts, and stops after it.
        - name: egressd
          image: egressd:0.2.0
          restartPolicy: Always
          command: [egressd]
          args:
            - --listen=127.0.0.1:3128
            - --transparent=127.0.0.1:3129
            - --dns=127.0.0.1:3153
            - --metrics=0.0.0.0:9100
            - --policy-file=/etc/egress-policy/policy.json
            - --log=-
            - --workers=1
          ports:
            - {name: metrics, containerPort: 9100}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
          securityContext:
            runAsUser: 1337
            runAsGroup: 1337
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/egress}
            - {name: ca, mountPath: /var/lib/egress/ca, readOnly: true}
            - {name: policy, mountPath: /etc/egress-policy, readOnly: true}

      containers:
        - name: workload
          image: buildpack-deps:bookworm-scm
          command: [sleep, infinity]
          envFrom:
            - configMapRef: {name: egress-env}
          # The firewall holds only if it can neither become uid 1337 nor gain a capability.
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trust, mountPath: /etc/egress, readOnly: true}

      volumes:
        - name: state
          emptyDir: {}
        - name: trust
          emptyDir: {}
        - name: policy
          configMap: {name: egress-policy}
        - name: ca
          secret: {secretName: egress-ca}
        # The same Secret without its key. It is optional because ca.crt is.
        - name: ca-certificate
          secret:
            secretName: egress-ca
            optional: true
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: ca.crt, path: ca.crt}
