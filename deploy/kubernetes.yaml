# Set the image to one that you built from the Dockerfile, and the brokers' addresses to yours.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mqferry
data:
  config.xml: |
    <kafka-configuration>
        <mqtt-broker>
            <url>mqtt://mosquitto:1883</url>
            <!-- Needed for more than one replica; docs/scale-out.md says what it changes. -->
            <!-- <shared-group>mqferry</shared-group> -->
        </mqtt-broker>
        <kafka-clusters>
            <kafka-cluster>
                <id>main</id>
                <bootstrap-servers>kafka:9092</bootstrap-servers>
            </kafka-cluster>
        </kafka-clusters>
        <mqtt-to-kafka-mappings>
            <mqtt-to-kafka-mapping>
                <id>readings</id>
                <cluster-id>main</cluster-id>
                <mqtt-topic-filters>
                    <mqtt-topic-filter>sensors/#</mqtt-topic-filter>
                </mqtt-topic-filters>
                <kafka-topic>readings</kafka-topic>
            </mqtt-to-kafka-mapping>
        </mqtt-to-kafka-mappings>
    </kafka-configuration>
---
apiVersion: v1
kind: Service
metadata:
  name: mqferry
spec:
  clusterIP: None
  # Metrics and the dashboard matter most when a pod is not ready.
  publishNotReadyAddresses: true
  selector: {app: mqferry}
  ports:
    - {name: http, port: 9399}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mqferry
spec:
  serviceName: mqferry
  replicas: 1
  # A pod that waits for a broker must not keep the others from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: mqferry}
  template:
    metadata:
      labels: {app: mqferry}
    spec:
      terminationGracePeriodSeconds: 15
      securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: mqferry
          image: mqferry:0.1.0
          env:
            - name: MQFERRY_INSTANCE_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: MQFERRY_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 9399}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            # The whole folder, since a subPath mount never sees an edit.
            - {name: config, mountPath: /etc/mqferry/config, readOnly: true}
            - {name: data, mountPath: /var/lib/mqferry}
      volumes:
        - name: config
          configMap: {name: mqferry}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
