<!-- Without a configuration a node logs at DEBUG, which takes most of its time. -->
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %-5level %logger{0} - %msg%n</pattern>
    </encoder>
  </appender>
  <root level="info">
    <appender-ref ref="console"/>
  </root>
</configuration>
