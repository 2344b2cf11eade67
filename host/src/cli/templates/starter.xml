<?xml version="1.0" encoding="UTF-8"?>
<!-- Two mappings, which need no plugin. Edits apply while mqferry runs; `mqferry check` validates them. -->
<kafka-configuration xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="config.xsd">
    <mqtt-broker>
        <url>mqtt://localhost:1883</url>
    </mqtt-broker>

    <kafka-clusters>
        <kafka-cluster>
            <id>local</id>
            <bootstrap-servers>localhost:9092</bootstrap-servers>
        </kafka-cluster>
    </kafka-clusters>

    <mqtt-to-kafka-mappings>
        <mqtt-to-kafka-mapping>
            <id>hello-to-kafka</id>
            <cluster-id>local</cluster-id>
            <mqtt-topic-filters>
                <mqtt-topic-filter>hello/#</mqtt-topic-filter>
            </mqtt-topic-filters>
            <kafka-topic>hello</kafka-topic>
        </mqtt-to-kafka-mapping>
    </mqtt-to-kafka-mappings>

    <kafka-to-mqtt-mappings>
        <kafka-to-mqtt-mapping>
            <id>hello-to-mqtt</id>
            <cluster-id>local</cluster-id>
            <kafka-topics>
                <kafka-topic>greetings</kafka-topic>
            </kafka-topics>
        </kafka-to-mqtt-mapping>
    </kafka-to-mqtt-mappings>
</kafka-configuration>
